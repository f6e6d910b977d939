"""The keys that give a variance its prior."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from genevalcli.config.types import AnyCase, Listed, Matrix, MayBeEmpty, Section, short_for

DEFAULT_HALF_T_DF = 4


def _diagonal(value: Any) -> Any:
    """Let a diagonal matrix stand for the list of its diagonal."""
    rows = value.tolist() if hasattr(value, "tolist") else value
    if not (isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows)):
        return rows
    others = [one for at, row in enumerate(rows) for one in row[:at] + row[at + 1 :]]
    if any(len(row) <= at for at, row in enumerate(rows)) or any(map(float, map(str, others))):
        raise ValueError("give one number, or one for each component, and no covariances")
    return [row[at] for at, row in enumerate(rows)]


Positive = Annotated[float, Field(gt=0, lt=1e100)]
ByComponent = Annotated[list[Positive], Listed, BeforeValidator(_diagonal)]


class HalfT(Section):
    scale: ByComponent | None = None
    df: Positive = DEFAULT_HALF_T_DF


class Expanded(Section):
    scale: ByComponent = [1]
    df: Positive
    alpha_variance: ByComponent


class PriorSettings(Section):
    shape: Annotated[Literal["flat"], AnyCase] | None = None
    scale: Matrix | None = None
    df: Annotated[float, Field(gt=0)] | None = None
    half_t: Annotated[HalfT, MayBeEmpty] | None = None
    expanded: Expanded | None = None

    def faults(self, method: str) -> Iterator[str]:
        wishart = [self.scale is not None, self.df is not None]
        forms = [any(wishart), *map(bool, (self.shape, self.half_t, self.expanded))]
        if sum(forms) != 1 or any(wishart) != all(wishart):
            yield (
                "a prior is one of `{scale: S, df: N}`, `flat`, `{half_t: {scale: S, df: N}}` and "
                "`{expanded: {scale: S, df: N, alpha_variance: V}}`."
            )
        elif method == "reml" and (self.half_t or self.expanded):
            yield (
                "this prior is infinite at a variance of 0, so the posterior has no mode. Use "
                "`method: gibbs`, or `{scale: S, df: N}`."
            )


Prior = Annotated[PriorSettings, short_for("shape")]
