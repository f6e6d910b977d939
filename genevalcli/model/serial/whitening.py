"""The operator L that makes the residuals of a series independent."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy.linalg.lapack import dtbtrs

from genevalcli.compiled import Floats
from genevalcli.model.form import Residual, Term

if TYPE_CHECKING:
    from genevalcli.model.serial.form import Series

_Term = TypeVar("_Term", bound=Term)


@dataclass(frozen=True)
class Whitening:
    """Each record becomes `own` times itself, plus `before` times the previous one of its series.

    Arrays are by record, with any further axes.
    """

    own: Floats
    before: Floats | None = None
    series: "Series | None" = None

    def times(self, values: np.ndarray) -> np.ndarray:
        result = _by_record(self.own, values)
        if self.series:
            result += _by_record(self.before, values.take(self.series.previous, axis=0))
        return result

    def transposed(self, values: np.ndarray) -> np.ndarray:
        result = _by_record(self.own, values)
        if series := self.series:
            passed = _by_record(self.before, values)
            result[series.previous[series.follows]] += passed[series.follows]
        return result

    def solve(self, values: np.ndarray, transposed: bool = False) -> np.ndarray:
        """L⁻¹, or its transpose, times the values."""
        if not self.series or self.before is None:
            return _by_record(1 / self.own, values)
        order, result = self.series.order, np.empty(values.shape)
        bands = np.array([self.own[order], np.roll(self.before[order], -1)])
        sides = values[order].reshape(len(order), -1)
        result[order] = dtbtrs(bands, sides, "L", "NT"[transposed])[0].reshape(values.shape)
        return result

    def plus(self, amount: float, change: "Whitening") -> "Whitening":
        if self.before is None or change.before is None:
            return Whitening(self.own + amount * change.own)
        return replace(
            self, own=self.own + amount * change.own, before=self.before + amount * change.before
        )

    def log_determinant(self, residual: Residual) -> float:
        """log|L|: what the log density of the records has over that of the whitened ones."""
        return float(np.log(self.own) @ residual.observed.sum(axis=1)[residual.pattern])

    def term(self, term: _Term) -> _Term:
        """With its rows whitened. Only a slot whose level changes along a series needs a second."""
        slots, columns = list(term.slots), []
        for slot, levels in enumerate(term.slots):
            parts, previous = [(slot, self)], self.series.previous if self.series else slice(None)
            if self.before is not None and (moved := levels != levels[previous]).any():
                parts = [
                    (slot, replace(self, before=self.before * ~moved)),
                    (len(slots), replace(self, own=0 * self.own, before=self.before * moved)),
                ]
                slots.append(levels[previous])
            own = [one for one in term.columns if one.slot == slot]
            distinct = {id(one.values): one.values for one in own}  # Traits share their arrays.
            for place, part in parts:
                made = {key: part._of_column(values) for key, values in distinct.items()}
                columns += [replace(one, slot=place, values=made[id(one.values)]) for one in own]
        return replace(term, slots=slots, columns=columns)

    def _of_column(self, values: Floats | None) -> Floats:
        if values is not None:
            return self.times(values)
        return self.own if self.before is None else self.own + self.before


def _by_record(factors: Floats | None, values: np.ndarray) -> np.ndarray:
    assert factors is not None
    return factors.reshape(-1, *[1] * (values.ndim - 1)) * values
