"""The keys under `model.residual` that give it a structure in time."""

from typing import Annotated, Any

from pydantic import Field

from genevalcli.config.types import Listed, Name, Section, short_for

MAX_DEGREE = 3


class Ar1Settings(Section):
    column: Name
    within: Name | None = None  # the recorded animal, unless it is given
    rho: Annotated[float, Field(ge=0, lt=1)] | None = None
    lag: Annotated[float, Field(gt=0)] = 1
    estimate: bool | None = None  # as the residual's own, unless it is given


class SdSettings(Section):
    column: Name
    degree: Annotated[int, Field(ge=1, le=MAX_DEGREE)] | None = None
    at: float | None = None
    slope: Annotated[list[float], Field(min_length=1, max_length=MAX_DEGREE), Listed] | None = None
    estimate: bool | None = None


Ar1 = Annotated[Ar1Settings, short_for("column")]
Sd = Annotated[SdSettings, short_for("column")]


def with_tails_of_individuals(residual: Any) -> Any:
    """A variance for each individual is a Student-t residual whose records share a weight."""
    if isinstance(residual, dict) and residual.get("individual"):
        return {"distribution": "student-t"} | residual
    return residual
