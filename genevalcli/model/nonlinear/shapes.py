"""The named curves, and any curve as a formula in time and its parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.config.nonlinear import Parameter, TraitCurve
from genevalcli.errors import Key, SettingError, listing, suggestion
from genevalcli.io.expressions import Expression, Operation
from genevalcli.io.table import match_name
from genevalcli.model.nonlinear.arithmetic import TIME, AtTimes, Step

KEY: Key = ("model", "traits", 0, "curve")


class Typical(NamedTuple):
    """A parameter's usual size: a number times powers of the largest value and the last time."""

    number: float
    of_value: float = 0
    of_time: float = 0
    positive: bool = True


class Shape(NamedTuple):
    formula: str
    parameters: dict[str, Typical]
    after_zero: bool = False  # it is 0 at time 0, whatever its parameters


def _growth(formula: str, delay: float) -> Shape:
    return Shape(formula, {"A": Typical(1, 1), "B": Typical(delay), "K": Typical(3, 0, -1)})


SHAPES = {
    "logistic": _growth("A / (1 + B * exp(-K * t))", 10),
    "gompertz": _growth("A * exp(-B * exp(-K * t))", 3),
    "brody": _growth("A * (1 - B * exp(-K * t))", 0.9),
    "von-bertalanffy": _growth("A * (1 - B * exp(-K * t))^3", 0.6),
    # Some lactations have no peak, and a log of b would make the model depend on the unit of time.
    "wood": Shape(
        "a * t^b * exp(-c * t)",
        {"a": Typical(2, 1, -0.2), "b": Typical(0.2, 0, 0, False), "c": Typical(1, 0, -1, False)},
        after_zero=True,
    ),
    "inverse-polynomial": Shape(
        "t / (a + b * t + c * t^2)",
        {"a": Typical(0.02, -1, 1), "b": Typical(0.8, -1), "c": Typical(1, -1, -1)},
        after_zero=True,
    ),
}


@dataclass(frozen=True)
class Curve:
    """Its parameters are on their working scale, which is the log for the positive ones."""

    text: str
    shape: Shape | None
    tree: Step
    natural_names: list[str]
    positive: Flags
    common: Flags  # the same for all subjects, but for fixed effects
    starts: Floats  # the user's, NaN where there is none

    @property
    def names(self) -> list[str]:
        pairs = zip(self.natural_names, self.positive, strict=True)
        return [f"log_{name}" if positive else name for name, positive in pairs]

    def at(self, times: Floats, subject: Longs | None = None) -> AtTimes:
        return AtTimes.of(self.tree, times, subject)

    def natural(self, theta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(self.positive, np.exp(theta), theta)

    def working(self, natural: np.ndarray) -> np.ndarray:
        return _working(natural, self.positive)

    def definition(self) -> dict[str, object]:
        """All that the meaning of its parameters depends on."""
        return {"formula": "".join(self.text.split())}


def _working(natural: np.ndarray, positive: Flags) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.where(positive, np.log(np.abs(natural)), natural)


def curve_of(settings: TraitCurve) -> Curve:
    shape = SHAPES[settings.shape] if settings.shape else None
    given = _parameters(settings, shape)
    names = list(given)
    usual = [one.positive for one in shape.parameters.values()] if shape else [False] * len(names)
    stated = [one.positive for one in given.values()]
    positive = np.array([a if b is None else b for a, b in zip(usual, stated, strict=True)])
    for (name, one), logged in zip(given.items(), positive, strict=True):
        if logged and one.start is not None and one.start <= 0:
            raise SettingError(
                (*KEY, "parameters", name),
                f"'{name}' is positive, so it cannot start at {one.start:g}. Give its value and "
                "not the log, or add `positive: false`.",
            )
    expression = Expression(shape.formula if shape else settings.formula or "", (*KEY, "formula"))
    leaves: dict[str, Step] = {
        name: Operation(np.exp, (at,)) if positive[at] else at for at, name in enumerate(names)
    }
    if not shape:
        _check_names(expression, names, settings.column)

    def resolved(step: Any) -> Step:
        if isinstance(step, Operation):
            return Operation(step.function, tuple(map(resolved, step.operands)))
        return leaves.get(step, TIME) if isinstance(step, str) else step

    common = np.array([one.common for one in given.values()])
    if common.all():
        raise SettingError(
            (*KEY, "parameters"), "every parameter is `common`, so no curve could differ. Free one."
        )
    starts = _working(np.array([one.start for one in given.values()], float), positive)
    tree = resolved(expression.arithmetic())
    return Curve(expression.text, shape, tree, names, positive, common, starts)


def _parameters(settings: TraitCurve, shape: Shape | None) -> dict[str, Parameter]:
    if not shape:
        return settings.parameters
    found = dict.fromkeys(shape.parameters, Parameter())
    for name, one in settings.parameters.items():
        if not (own := match_name(name, found)):
            raise SettingError(
                (*KEY, "parameters", name),
                f"the {settings.shape} curve, {shape.formula}, has no parameter '{name}'. "
                + suggestion(name, found),
            )
        found[own] = one
    return found


def _check_names(expression: Expression, names: list[str], column: str) -> None:
    times = [one for one in expression.columns if one not in names]
    for name in times:
        if name != TIME and not match_name(name, [column]):
            raise SettingError(
                expression.key,
                f"'{name}' is neither the time (`t` or '{column}') nor one of `parameters` "
                f"({listing(names)}). Correct it, or list it there. A formula reads no other "
                "column: fit that in `covariates`.",
            )
    if not times:
        raise SettingError(
            expression.key, f"the formula does not depend on time. Write that `t` or '{column}'."
        )
    for name in names:
        if name not in expression.columns:
            raise SettingError(
                (*KEY, "parameters"), f"'{name}' is not in the formula. Use it, or remove it."
            )
