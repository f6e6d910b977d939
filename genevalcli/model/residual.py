"""The residual: its classes, its patterns of observed traits, and the records' weights."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags2, Floats, Floats2, Indices, Longs
from genevalcli.config.matrices import checked_matrix
from genevalcli.config.schema import Config
from genevalcli.errors import SettingError, listing
from genevalcli.model.covariances import CovariancePlan
from genevalcli.model.form import RESIDUAL_FLOOR, Covariance, Residual
from genevalcli.model.levels import class_levels
from genevalcli.model.records import Records

KEY = ("model", "residual")
MAX_CLASSES = 1000


@dataclass(frozen=True)
class ResidualOf:
    """The residual on the records, before its variances are known."""

    config: Config
    traits: list[str]
    classes: list[str | None]
    class_of: Indices  # by record
    pattern: Indices  # by record
    observed: Flags2  # by pattern
    class_of_pattern: Longs
    weights: Floats2 | None  # by record and trait, over `typical_weights`
    typical_weights: Floats

    def plans(self, scales: Floats, guess: Floats2) -> list[CovariancePlan]:
        settings = self.config.model.residual
        plans = []
        for index, label in enumerate(self.classes):
            given, seen = settings.variance, self.observed[self.class_of_pattern == index]
            plans.append(
                CovariancePlan(
                    key=KEY,
                    name="residual" if label is None else f"residual[{label}]",
                    settings=settings,
                    given=given[label or ""] if isinstance(given, dict) else given,
                    components=self.traits,
                    basis=np.diag(scales * np.sqrt(self.typical_weights)),
                    guess=guess,
                    informed=seen.T @ seen,
                    floor=RESIDUAL_FLOOR,
                    diagonal=settings.structure == "diagonal",
                )
            )
        return plans

    def form(self, covariances: list[Covariance]) -> Residual:
        return Residual(covariances, self.pattern, self.observed, self.class_of_pattern)


def residual_of(config: Config, records: Records) -> ResidualOf:
    settings, observed = config.model.residual, records.observed
    classes: list[str | None] = [None]
    class_of = np.zeros(len(observed), np.uint32)
    if settings.by:
        levels = class_levels(records.table, settings.by, np.ones(len(observed), bool))
        if len(levels.labels) > MAX_CLASSES:
            raise SettingError(
                (*KEY, "by"),
                f"'{settings.by}' has {len(levels.labels):,} classes, and the limit is "
                f"{MAX_CLASSES:,}. Merge them in `data.derive`, or use `weights`.",
            )
        classes, class_of = levels.labels.to_pylist(), levels.of_record
        lacking = [
            one
            for one in classes
            if isinstance(settings.variance, dict) and one not in settings.variance
        ]
        if lacking:
            raise SettingError(
                (*KEY, "variance"),
                f"no variance is given for the class {listing(lacking)}. Add it.",
            )

    for label, rows in settings.variance.items() if isinstance(settings.variance, dict) else ():
        checked_matrix(rows, records.traits.names, (*KEY, "variance", label))

    seen = pa.array(observed @ (1 << np.arange(observed.shape[1]))).dictionary_encode()
    kinds = np.sort(seen.dictionary.to_numpy())
    keys = (
        class_of * len(kinds)
        + np.searchsorted(kinds, seen.dictionary.to_numpy())[seen.indices.to_numpy()]
    )
    present = np.bincount(keys) > 0
    class_of_pattern, kind = np.divmod(np.flatnonzero(present), len(kinds))
    patterns = (kinds[kind, None] >> np.arange(observed.shape[1]) & 1).astype(bool)
    pattern = (np.cumsum(present) - 1)[keys].astype(np.uint32)
    return ResidualOf(
        config, records.traits.names, classes, class_of, pattern, patterns, class_of_pattern,
        *_weights(config, records),
    )  # fmt: skip


def _weights(config: Config, records: Records) -> tuple[Floats2 | None, Floats]:
    """Weights over their geometric mean for each trait, and those means."""
    settings, observed = config.model.residual.weights, records.observed
    if not settings:
        return None, np.ones(observed.shape[1])
    weights = np.ones(observed.shape)
    columns = (
        settings if isinstance(settings, dict) else dict.fromkeys(records.traits.names, settings)
    )
    for name, column in columns.items():
        traits = records.traits.select([name], (*KEY, "weights"))
        values = records.table.numbers(column)
        records.table.refuse(
            records.using(traits) & (values <= 0),
            column,
            "is not a possible weight",
            "The residual variance is divided by the weight, so it must be above 0. Correct it, or "
            "leave the row out with `data.keep`.",
        )
        weights[:, traits] = np.where(observed[:, traits], values[:, None], 1.0)
    typical = np.exp(np.log(weights).sum(axis=0) / observed.sum(axis=0))
    return np.where(observed, weights / typical, 1.0), typical
