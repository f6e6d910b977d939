"""Every key that a config may hold, with its type and default."""

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.sources import RecordSource, TableSource
from genevalcli.config.types import (
    AnyCase,
    Codes,
    Count,
    Listed,
    Matrix,
    MayBeEmpty,
    Name,
    Names,
    Section,
    WhenMissing,
    default_section,
    short_for,
)

UNKNOWN_PARENTS = ["0", "", "NA", ".", "*"]
MAX_TRAITS = 60


class PedigreeSource(TableSource):
    reserved = (
        "born", "clone_of", "selfing_rate", "groups", "metafounders", "kind: sire-mgs",
        "inbreeding: false",
    )  # fmt: skip
    animal: Name | None = None
    sire: Name | None = None
    dam: Name | None = None
    unknown: Codes = UNKNOWN_PARENTS
    inbreeding: bool = True
    kind: Annotated[Literal["sire-dam"], AnyCase] = "sire-dam"
    monoecious: bool = False


class DataSource(RecordSource):
    reserved = ("traits",)
    derive: Annotated[dict[Name, Name], MayBeEmpty] = {}
    keep: Name | None = None


class Trait(Section):
    reserved = (
        "categories", "case", "indicator", "side", "lower", "upper", "split_by",
        "type: ordinal", "type: binary", "type: censored",
    )  # fmt: skip
    name: Name
    type: Annotated[Literal["gaussian"], AnyCase] = "gaussian"


class FixedClass(Section):
    term: Name
    traits: Names | None = None
    missing: WhenMissing = "drop"


class Covariate(Section):
    reserved = ("degree", "within", "legendre", "range", "heterosis", "breed_shares")
    column: Name
    traits: Names | None = None
    missing: WhenMissing = "drop"


class Prior(Section):
    reserved = ("expanded", "half_t")
    scale: Matrix
    df: Annotated[float, Field(gt=0)]


class Variance(Section):
    variance: Matrix | None = None
    estimate: bool = True
    prior: Prior | None = None
    structure: Annotated[Literal["unstructured"], AnyCase] = "unstructured"


class RandomEffect(Variance):
    reserved = (
        "columns", "maternal", "curve", "hold", "prior: flat", "structure: diagonal",
        "structure: rank", "relationship: genomic", "relationship: single-step",
        "relationship: dominance", "relationship: inverse", "relationship: matrix",
    )  # fmt: skip
    column: Name | None = None
    relationship: Annotated[Literal["none", "pedigree"], AnyCase] = "none"
    role: Annotated[Literal["animal", "sire"], AnyCase] | None = None
    traits: Names | None = None
    missing: WhenMissing = "own-level"
    in_phenotypic_variance: bool = True


class Residual(Variance):
    reserved = (
        "by", "weights", "df", "hold", "prior: flat", "structure: diagonal",
        "distribution: student-t",
    )  # fmt: skip
    distribution: Annotated[Literal["normal"], AnyCase] = "normal"


class ModelSettings(Section):
    reserved = ("variances",)
    traits: Annotated[
        list[Annotated[Trait, short_for("name")]],
        Field(min_length=1, max_length=MAX_TRAITS),
        Listed,
    ]
    fixed: Annotated[list[Annotated[FixedClass, short_for("term")]], Listed] = []
    covariates: Annotated[list[Annotated[Covariate, short_for("column")]], Listed] = []
    random: Annotated[dict[Name, Annotated[RandomEffect, MayBeEmpty]], MayBeEmpty] = {}
    residual: Annotated[Residual, MayBeEmpty] = default_section(Residual)


class BlupSettings(Section):
    reserved = ("reliability: approximate",)
    solver: Annotated[Literal["auto", "direct", "pcg"], AnyCase] = "auto"
    reliability: Annotated[Literal["auto", "exact", "none"], AnyCase] = "auto"
    max_iterations: Count = 20_000


class RemlSettings(Section):
    reserved = ("algorithm: monte-carlo", "likelihood: full")
    algorithm: Annotated[Literal["ai", "em"], AnyCase] = "ai"
    likelihood: Annotated[Literal["restricted"], AnyCase] = "restricted"
    max_iterations: Count = 100


class GibbsSettings(Section):
    reserved = ("sampler: blocked", "sampler: collapsed")
    sampler: Annotated[Literal["auto", "single-site"], AnyCase] = "auto"
    iterations: Count | None = None
    burn_in: Annotated[int, Field(ge=0)] | None = None
    thin: Count = 10
    chains: Annotated[int, Field(ge=1, le=1000)] = 4
    seed: Annotated[int, Field(ge=0)] = 1
    target_ess: Annotated[int, Field(ge=100)] = 1000


class Config(Section):
    reserved = ("genotypes", "qtl", "method: qtl", "report: true")
    pedigree: Annotated[PedigreeSource, short_for("file")] | None = None
    data: Annotated[DataSource, short_for("file")]
    model: ModelSettings
    method: Annotated[Literal["blup", "reml", "gibbs"], AnyCase]
    blup: Annotated[BlupSettings, MayBeEmpty] = default_section(BlupSettings)
    reml: Annotated[RemlSettings, MayBeEmpty] = default_section(RemlSettings)
    gibbs: Annotated[GibbsSettings, MayBeEmpty] = default_section(GibbsSettings)
    report: bool = False
    output: Name = "results"
