"""The times at which curves are reported."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.model.building import Description

CURVE_POINTS = 11


@dataclass(frozen=True)
class Timeline:
    """The column of the first curve, the points to report, and the residual classes found there."""

    column: str
    points: Floats
    classes: dict[tuple[int, float], list[int]]  # by trait and point
    times: Floats  # by record

    @classmethod
    def of(cls, description: Description) -> "Timeline | None":
        timed = [one for one in description.effects if one.times is not None and one.times.ndim < 2]
        if not timed:
            return None
        effect = min(timed, key=lambda one: not one.role)
        assert effect.curve and effect.times is not None
        assert effect.settings.curve
        settings = effect.settings.curve
        return cls.over(
            settings.column or "", effect.times, effect.curve.limits, settings.at, description
        )

    @classmethod
    def over(
        cls,
        column: str,
        times: Floats,
        limits: tuple[float, float],
        at: list[float],
        description: Description,
    ) -> "Timeline":
        points = np.unique([*np.linspace(*limits, CURVE_POINTS), *at])
        classes, class_of = {}, description.residual.class_of
        for trait, rows in enumerate(description.records.observed.T):
            low, high = np.full((2, len(description.residual.classes)), [[np.inf], [-np.inf]])
            np.minimum.at(low, class_of[rows], times[rows])
            np.maximum.at(high, class_of[rows], times[rows])
            for point in points:
                gaps = np.maximum(np.maximum(low - point, point - high), 0)
                classes[trait, point] = np.flatnonzero(gaps == gaps.min()).tolist()
        return cls(column, points, classes, times)

    def following(self, column: str, values: Floats) -> dict[float, float]:
        """By point, the value of a column of the records, if time decides it as it does a log."""
        at = self.points
        if column.casefold() != self.column.casefold():
            distinct, first, place = np.unique(self.times, return_index=True, return_inverse=True)
            if (values != values[first][place]).any():
                return {}
            at = np.interp(at, distinct, values[first])
        return dict(zip(self.points, at, strict=True))
