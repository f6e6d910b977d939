"""A curve's formula on many records at once, with its exact derivatives.

It is numpy's own functions, called along the formula's tree, so nothing is compiled and the GIL is
released. What depends only on time is worked out once, and what does not, once for each subject.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Longs
from genevalcli.io.expressions import Operation, choose

TIME = "t"
RECORDS_AT_ONCE = 2**15  # so that the intermediate arrays stay in cache
# A tree's leaves are TIME, numbers, and integers for the parameters.
Step = Any
Slopes = dict[int, Any]  # by parameter, where they are not 0


class _BySubject(NamedTuple):
    step: Step
    subject: Longs


def _cube(x: Any) -> Any:
    return x * x * x


def _off_zero(x: Any, slope: Any) -> Any:
    """A root is infinitely steep at 0, which it meets only where time makes its base vanish."""
    return np.where(x == 0, 0.0, slope)


# For each operand, the slope in it, from the result and the operands. Other functions are steps.
_SLOPES: dict[Callable[..., Any], tuple[Callable[..., Any], ...]] = {
    np.add: (lambda v, x, y: 1.0, lambda v, x, y: 1.0),
    np.subtract: (lambda v, x, y: 1.0, lambda v, x, y: -1.0),
    np.multiply: (lambda v, x, y: y, lambda v, x, y: x),
    np.divide: (lambda v, x, y: np.divide(1, y), lambda v, x, y: -v / y),
    np.power: (
        lambda v, x, y: _off_zero(x, y * v / x),
        lambda v, x, y: _off_zero(x, v * np.log(x)),
    ),
    np.mod: (lambda v, x, y: 1.0, lambda v, x, y: -np.floor_divide(x, y)),
    np.minimum: (lambda v, x, y: x <= y, lambda v, x, y: x > y),
    np.maximum: (lambda v, x, y: x >= y, lambda v, x, y: x < y),
    np.negative: (lambda v, x: -1.0,),
    np.exp: (lambda v, x: v,),
    np.log: (lambda v, x: 1 / x,),
    np.log10: (lambda v, x: 1 / (x * np.log(10)),),
    np.log2: (lambda v, x: 1 / (x * np.log(2)),),
    np.sqrt: (lambda v, x: _off_zero(x, 0.5 / v),),
    np.abs: (lambda v, x: np.sign(x),),
    np.sin: (lambda v, x: np.cos(x),),
    np.cos: (lambda v, x: -np.sin(x),),
    np.square: (lambda v, x: 2 * x,),
    _cube: (lambda v, x: 3 * x * x,),
}


@dataclass(frozen=True)
class AtTimes:
    """A formula at given times. Parameters run along the last axis of `theta`.

    Its other axes are the subjects if there are any, and otherwise broadcast with the times.
    """

    step: Step
    times: Floats
    by_subject: bool

    @classmethod
    def of(cls, tree: Step, times: Floats, subject: Longs | None = None) -> "AtTimes":
        with np.errstate(all="ignore"):
            step, timed = _bound(tree, times, subject)
        return cls(step if timed else _spread(step, subject), times, subject is not None)

    def values(self, theta: np.ndarray) -> np.ndarray:
        """A new array, which is not finite where the formula is undefined."""
        values = np.empty(self._shape(theta))
        with np.errstate(all="ignore"):
            for rows, own, _ in self._pieces(theta, None):
                values[rows] = own
        return values

    def linearised(
        self, theta: np.ndarray, scales: Floats | None = None, factors: Floats | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their gradients with the parameter as a new first axis.

        The gradients are per `scales` of each parameter, and all are times the records' `factors`.
        """
        values, count = np.empty(self._shape(theta)), theta.shape[-1]
        gradients = np.empty((count, *values.shape))
        with np.errstate(all="ignore"):
            for rows, own, slopes in self._pieces(
                theta, np.ones(count) if scales is None else scales
            ):
                factor = factors[rows] if isinstance(factors, np.ndarray) else factors
                np.multiply(own, factor, out=values[rows])
                for at in range(count):
                    np.multiply(slopes.get(at, 0.0), factor, out=gradients[at, rows])
        return values, gradients

    def _shape(self, theta: np.ndarray) -> tuple[int, ...]:
        return np.broadcast_shapes(self.times.shape, () if self.by_subject else theta.shape[:-1])

    def _pieces(
        self, theta: np.ndarray, scales: Floats | None
    ) -> Iterator[tuple[Any, Any, Slopes]]:
        by_subject: dict[int, tuple[Any, Slopes]] = {}
        if not self.by_subject or len(self.times) <= RECORDS_AT_ONCE:
            yield ..., *_evaluate(self.step, theta, scales, by_subject)
            return
        for start in range(0, len(self.times), RECORDS_AT_ONCE):
            rows = slice(start, start + RECORDS_AT_ONCE)
            yield rows, *_evaluate(_on_rows(self.step, rows), theta, scales, by_subject)


def _on_rows(step: Step, rows: slice) -> Step:
    if isinstance(step, _BySubject):
        return _BySubject(step.step, step.subject[rows])
    if isinstance(step, Operation):
        return Operation(step.function, tuple(_on_rows(one, rows) for one in step.operands))
    return step[rows] if np.ndim(step) else step


def _is_known(step: Step) -> bool:
    return isinstance(step, float | np.ndarray)


def _spread(step: Step, subject: Longs | None) -> Step:
    return step if subject is None or _is_known(step) else _BySubject(step, subject)


def _apply(function: Callable[..., Any], operands: Any) -> np.ndarray:
    return np.asarray(function(*operands), float)  # A comparison gives flags.


def _bound(step: Step, times: Floats, subject: Longs | None) -> tuple[Step, bool]:
    """The step with all that needs no parameter worked out, and whether it depends on time."""
    if not isinstance(step, Operation):
        return (times, True) if step == TIME else (step, False)
    function, bound = step.function, [_bound(one, times, subject) for one in step.operands]
    timed = any(own for _, own in bound)
    operands = [_spread(one, subject) if timed and not own else one for one, own in bound]
    if all(map(_is_known, operands)):
        return _apply(function, operands), timed
    if function is np.power:  # It costs as much as three exponentials.
        base, exponent = operands
        if isinstance(exponent, float) and exponent in (2, 3):
            function, operands = np.square if exponent == 2 else _cube, [base]
        elif _is_known(base) and np.all(base > 0):
            function, operands = np.exp, [Operation(np.multiply, (exponent, np.log(base)))]
    return Operation(function, tuple(operands)), timed


def _evaluate(
    step: Step, theta: np.ndarray, scales: Floats | None, by_subject: dict[int, tuple[Any, Slopes]]
) -> tuple[Any, Slopes]:
    """Without `scales` there are no slopes. `by_subject` keeps what all the pieces need."""
    if isinstance(step, int):
        return theta[..., step], {} if scales is None else {step: scales[step]}
    if isinstance(step, _BySubject):
        if (key := id(step.step)) not in by_subject:
            by_subject[key] = _evaluate(step.step, theta, scales, by_subject)
        (value, slopes), rows = by_subject[key], step.subject
        # Without `clip`, numpy checks every index first.
        taken = {
            at: one.take(rows, mode="clip") if np.ndim(one) else one for at, one in slopes.items()
        }
        return value.take(rows, mode="clip"), taken
    if not isinstance(step, Operation):
        return step, {}
    results = [_evaluate(one, theta, scales, by_subject) for one in step.operands]
    operands, inner = [one for one, _ in results], [one for _, one in results]
    value = _apply(step.function, operands)
    if step.function is choose:  # The branch not taken may be undefined.
        yes, no = inner[1:]
        return value, {at: choose(operands[0], yes.get(at, 0), no.get(at, 0)) for at in yes | no}
    slopes = {}
    for rule, own in zip(_SLOPES.get(step.function, ()), inner, strict=False):
        if own:
            outer = rule(value, *operands)
            for at, one in own.items():
                slopes[at] = slopes[at] + outer * one if at in slopes else outer * one
    return value, slopes
