"""The keys under `model.major_gene`."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Any, Literal

from pydantic import Field

from genevalcli.config.sources import MISSING_VALUES, TableSource
from genevalcli.config.types import (
    AnyCase,
    Codes,
    MayBeEmpty,
    Name,
    Names,
    Section,
    TableFile,
    default_section,
    short_for,
)

# Beyond this the skewed part would be nearly all of the residual.
MOST_SKEW = 1.6
TARGET_ESS = 400
UNTYPED = [*MISSING_VALUES, "N/A", "n/a", "?", "-", "--", "./.", ".|.", "-/-"]

Positive = Annotated[float, Field(ge=1e-100, le=1e100)]
Number = Annotated[float, Field(ge=-1e100, le=1e100)]


class TypingSource(TableSource):
    file: TableFile = None  # the records' file, unless it is given
    column: Annotated[Names, Field(min_length=1, max_length=2)] | None = None
    animal: Name | None = None
    allele: Name | None = None
    missing: Codes = UNTYPED
    error_rate: Annotated[float, Field(ge=1e-6, le=0.5)] = 0.01


class GenePrior(Section):
    present: Annotated[float, Field(gt=0, le=1)] = 0.5
    frequency: Annotated[list[Positive], Field(min_length=2, max_length=2)] = [1, 1]
    additive_sd: Positive | None = None
    dominance_sd: Positive | None = None


class MajorGeneSettings(Section):
    action: Annotated[Literal["free", "additive", "dominant", "recessive"], AnyCase] = "free"
    genotypes: Annotated[TypingSource, short_for("file")] | None = None
    prior: Annotated[GenePrior, MayBeEmpty] = default_section(GenePrior)
    # Each of these is held if it is given.
    additive: Number | None = None
    dominance: Number | None = None
    frequency: Annotated[float, Field(gt=0, lt=1)] | None = None
    skew: Annotated[float, Field(ge=-MOST_SKEW, le=MOST_SKEW)] | None = None
    curvature: Annotated[float, Field(ge=-2, le=2)] | None = None


def with_thick_tails(model: Any) -> Any:
    """Outliers imitate a gene, so beside one the residual is Student-t unless it is set."""
    if not (isinstance(model, dict) and "major_gene" in model):
        return model
    residual = model.get("residual") or {}
    if not isinstance(residual, dict):
        return model
    return model | {"residual": {"distribution": "student-t"} | residual}


def with_shorter_chains(config: Any) -> Any:
    """A round with a major gene costs some thirty sweeps of the animal model."""
    model = config.get("model") if isinstance(config, dict) else None
    if not (isinstance(model, dict) and "major_gene" in model):
        return config
    gibbs = config.get("gibbs") or {}
    return (
        config | {"gibbs": {"target_ess": TARGET_ESS} | gibbs}
        if isinstance(gibbs, dict)
        else config
    )
