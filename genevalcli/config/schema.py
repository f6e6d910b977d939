"""Every key that a config may hold, with its type and default."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

UNKNOWN_PARENTS = ["0", "", "NA", ".", "*"]
MISSING_VALUES = ["", "NA", "NaN", "."]
MAX_TRAITS = 60


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False,
        str_strip_whitespace=True, defer_build=True,
    )  # fmt: skip
    # Keys, or `key: value` pairs, that are reserved for features that do not exist yet.
    reserved: ClassVar[tuple[str, ...]] = ()


def _short_for(key: str) -> BeforeValidator:
    """Let a bare value stand for `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_matrix(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [[value]]


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _default(section: Callable[[], Any]) -> Any:
    return Field(default_factory=section)


Listed = BeforeValidator(_as_list)
MayBeEmpty = BeforeValidator(_or_empty)
AnyCase = BeforeValidator(_lower)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], Listed]
Codes = Annotated[list[str], Listed]
Count = Annotated[int, Field(ge=1)]
Matrix = Annotated[list[list[float]], BeforeValidator(_as_matrix)]
WhenMissing = Annotated[Literal["drop", "own-level", "error"], AnyCase]


class TableSource(Section):
    file: Any  # a path or, from Python, a DataFrame
    columns: Names | None = None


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


class DataSource(TableSource):
    reserved = ("traits",)
    missing: Codes = MISSING_VALUES
    decimal: Literal[".", ","] | None = None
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
        list[Annotated[Trait, _short_for("name")]],
        Field(min_length=1, max_length=MAX_TRAITS),
        Listed,
    ]
    fixed: Annotated[list[Annotated[FixedClass, _short_for("term")]], Listed] = []
    covariates: Annotated[list[Annotated[Covariate, _short_for("column")]], Listed] = []
    random: Annotated[dict[Name, Annotated[RandomEffect, MayBeEmpty]], MayBeEmpty] = {}
    residual: Annotated[Residual, MayBeEmpty] = _default(Residual)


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
    pedigree: Annotated[PedigreeSource, _short_for("file")] | None = None
    data: Annotated[DataSource, _short_for("file")]
    model: ModelSettings
    method: Annotated[Literal["blup", "reml", "gibbs"], AnyCase]
    blup: Annotated[BlupSettings, MayBeEmpty] = _default(BlupSettings)
    reml: Annotated[RemlSettings, MayBeEmpty] = _default(RemlSettings)
    gibbs: Annotated[GibbsSettings, MayBeEmpty] = _default(GibbsSettings)
    report: bool = False
    output: Name = "results"
