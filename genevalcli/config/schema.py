"""The config's keys with their types and defaults: the model's here, and other sections' beside."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from genevalcli.config.genotypes import GenotypeSource
from genevalcli.config.major_gene import MajorGeneSettings, with_shorter_chains, with_thick_tails
from genevalcli.config.markers import MarkerSettings
from genevalcli.config.merit import BaseSettings, ExtraColumns, Indices
from genevalcli.config.nonlinear import TraitCurve
from genevalcli.config.priors import Prior
from genevalcli.config.qtl import QtlSettings
from genevalcli.config.sampling import GibbsSettings
from genevalcli.config.serial import Ar1, Sd, with_tails_of_individuals
from genevalcli.config.solutions import SolutionsFile
from genevalcli.config.solving import BlupSettings, RemlSettings
from genevalcli.config.sources import RecordSource, SideFile, TableSource
from genevalcli.config.types import (
    AnyCase,
    Codes,
    Count,
    Interval,
    Listed,
    Matrix,
    MayBeEmpty,
    Name,
    Names,
    Numbers,
    Rate,
    Section,
    Sums,
    Times,
    WhenMissing,
    default_section,
    short_for,
)
from genevalcli.config.unions import by_shape, word_or
from genevalcli.errors import Key

UNKNOWN_PARENTS = ["0", "", "NA", ".", "*"]
DOMINANCE = ("dominance", "genomic-dominance")
MAX_TRAITS = 60
MAX_CATEGORIES = 50

MAX_ORDER = 12

Order = Annotated[int, Field(ge=0, le=MAX_ORDER)]
Category = Annotated[Name, BeforeValidator(lambda one: str(one) if isinstance(one, bool) else one)]
Estimate = Annotated[Literal["estimate"], AnyCase]


class Groups(Section):
    by: Names | None = None
    breaks: Numbers | None = None
    by_sex: bool = True
    codes: Names | None = None
    random: bool = False


class Metafounders(Section):
    codes: Annotated[Names, Field(min_length=1)]
    gamma: Annotated[Matrix | Estimate, word_or(("estimate",), Matrix, Matrix)] = "estimate"


class PedigreeSource(TableSource):
    animal: Name | None = None
    sire: Name | None = None
    dam: Name | None = None
    born: Name | None = None
    sex: Name | None = None
    unknown: Codes = UNKNOWN_PARENTS
    inbreeding: bool = True
    depth: Count | None = None
    kind: Annotated[Literal["sire-dam", "sire-mgs"], AnyCase] = "sire-dam"
    monoecious: bool = False
    verbatim: bool = False
    clone_of: Name | None = None
    selfing_rate: Rate = 0
    groups: Groups | None = None
    metafounders: Metafounders | None = None


class DataSource(RecordSource):
    traits: Names | None = None
    derive: Annotated[dict[Name, Name], MayBeEmpty] = {}
    keep: Name | None = None


class Trait(Section):
    name: Name
    type: Annotated[Literal["gaussian", "binary", "ordinal", "censored", "count"], AnyCase] = (
        "gaussian"
    )
    split_by: Name | None = None
    case: Category | None = None
    categories: Annotated[list[Category], Field(max_length=MAX_CATEGORIES)] | None = None
    link: Annotated[Literal["probit", "logit"], AnyCase] = "probit"
    indicator: Name | None = None
    side: Annotated[Literal["left", "right"], AnyCase] | None = None
    lower: Name | None = None
    upper: Name | None = None
    exposure: Name | None = None
    curve: TraitCurve | None = None

    @property
    def categorical(self) -> bool:
        return self.type in ("binary", "ordinal")

    @property
    def columns(self) -> list[str]:
        """Those that hold its values. The first says whether a file has the trait."""
        if self.lower and self.upper:
            return [self.lower, self.upper]
        return [self.name, *filter(None, [self.indicator])]


class NormalPrior(Section):
    mean: float = 0
    variance: Annotated[float, Field(gt=1e-100)]


class FixedClass(Section):
    term: Name
    prior: NormalPrior | None = None
    traits: Names | None = None
    missing: WhenMissing = "drop"


class Shape(Section):
    """Functions of one column: powers, Legendre polynomials or a linear spline."""

    degree: Order | None = None
    legendre: Order | None = None
    spline: Annotated[list[float], Field(min_length=2, max_length=4 * MAX_ORDER)] | None = None
    range: Interval | None = None


class Covariate(Shape):
    column: Name | None = None
    heterosis: Name | None = None
    breed_shares: Name | None = None
    within: Name | None = None
    prior: NormalPrior | None = None
    traits: Names | None = None
    missing: WhenMissing = "drop"


class Curve(Shape):
    column: Name | None = None
    columns: Annotated[Names, Field(min_length=1)] | None = None  # the functions' own values
    at: Times = []
    sums: Sums = {}


class Maternal(Section):
    column: Name
    traits: Names | None = None


class ReducedRank(Section):
    rank: Count


class OwnRelationship(Section):
    matrix: SideFile | None = None
    inverse: SideFile | None = None


NamedStructure = Annotated[Literal["unstructured", "diagonal"], AnyCase]
NamedRelationship = Annotated[
    Literal["none", "pedigree", "genomic", "single-step", "dominance", "genomic-dominance"], AnyCase
]
Weighted = Annotated[
    dict[Name, float],
    Field(min_length=1),
    BeforeValidator(lambda one: dict.fromkeys(map(str, one), 1) if isinstance(one, list) else one),
]


class Variance(Section):
    estimate: bool = True
    prior: Prior | None = None
    hold: list[tuple[Name, Name, float]] = []
    distribution: Annotated[Literal["normal", "student-t"], AnyCase] = "normal"
    df: Annotated[float, Field(gt=2)] | None = None


class RandomEffect(Variance):
    column: Name | None = None
    columns: Weighted | None = None
    relationship: Annotated[
        NamedRelationship | OwnRelationship, by_shape(dict, OwnRelationship, NamedRelationship)
    ] = "none"
    role: Annotated[Literal["animal", "sire"], AnyCase] | None = None
    maternal: Annotated[Maternal, short_for("column")] | None = None
    curve: Curve | None = None
    structure: Annotated[
        NamedStructure | ReducedRank, by_shape(dict, ReducedRank, NamedStructure)
    ] = "unstructured"
    variance: Matrix | None = None
    traits: Names | None = None
    missing: Annotated[Literal["drop", "own-level", "omit", "error"], AnyCase] = "own-level"
    in_phenotypic_variance: bool = True
    marker_model: Annotated[Literal["ridge", "bayes-c"], AnyCase] | None = None
    pi: Annotated[float, Field(ge=0, lt=1)] | None = None

    @property
    def genetic(self) -> bool:
        """Whether its solutions are breeding values."""
        return self.relationship not in ("none", *DOMINANCE)

    @property
    def on_pedigree(self) -> bool:
        """Whether it needs one."""
        return self.relationship in ("pedigree", "single-step", "dominance")

    @property
    def genomic(self) -> bool:
        return self.relationship in ("genomic", "single-step", "genomic-dominance")


class Residual(Variance):
    structure: NamedStructure = "unstructured"
    variance: Annotated[
        Matrix | dict[Name, Matrix] | None, by_shape(dict, dict[Name, Matrix], Matrix | None)
    ] = None
    by: Name | None = None
    weights: Annotated[
        Name | dict[Name, Name] | None, by_shape(dict, dict[Name, Name], Name | None)
    ] = None
    ar1: Ar1 | None = None
    sd: Sd | None = None
    individual: Name | None = None


class ModelSettings(Section):
    traits: Annotated[
        list[Annotated[Trait, short_for("name")]],
        Field(min_length=1, max_length=MAX_TRAITS),
        Listed,
    ]
    fixed: Annotated[list[Annotated[FixedClass, short_for("term")]], Listed] = []
    covariates: Annotated[list[Annotated[Covariate, short_for("column")]], Listed] = []
    random: Annotated[dict[Name, Annotated[RandomEffect, MayBeEmpty]], MayBeEmpty] = {}
    residual: Annotated[Residual, BeforeValidator(with_tails_of_individuals), MayBeEmpty] = (
        default_section(Residual)
    )
    variances: SideFile | None = None
    # The key alone asks for one, so a run's record leaves it out if there is none.
    major_gene: Annotated[MajorGeneSettings | None, MayBeEmpty] = Field(
        None, exclude_if=lambda one: one is None
    )

    @property
    def curve(self) -> TraitCurve | None:
        """The nonlinear curve, whose trait is then the only one."""
        return self.traits[0].curve


class Contrast(Section):
    effect: Name
    levels: Weighted


class InferenceSettings(Section):
    tests: bool = False
    means: Names = []
    contrasts: dict[Name, Contrast] = {}
    intervals: bool = False
    functions: dict[Name, Name] = {}
    residuals: bool = False

    @property
    def needing_factor(self) -> list[str]:
        """The keys that are given and take the direct solver's factor."""
        names = ("intervals", "tests", "means", "contrasts", "residuals")
        return [name for name in names if getattr(self, name)]


OneFile = Annotated[DataSource, short_for("file")]
SeveralFiles = Annotated[list[OneFile], Field(min_length=1)]


class Config(Section):
    pedigree: Annotated[PedigreeSource, short_for("file")] | None = None
    genotypes: Annotated[GenotypeSource, short_for("file")] | None = None
    data: Annotated[OneFile | SeveralFiles, by_shape(list, SeveralFiles, OneFile)]
    model: Annotated[ModelSettings, BeforeValidator(with_thick_tails)]
    method: Annotated[Literal["blup", "reml", "gibbs", "qtl"], AnyCase]
    blup: Annotated[BlupSettings, MayBeEmpty] = default_section(BlupSettings)
    reml: Annotated[RemlSettings, MayBeEmpty] = default_section(RemlSettings)
    gibbs: Annotated[GibbsSettings, MayBeEmpty] = default_section(GibbsSettings)
    qtl: QtlSettings | None = None
    inference: Annotated[InferenceSettings, MayBeEmpty] = default_section(InferenceSettings)
    markers: Annotated[MarkerSettings, MayBeEmpty] = default_section(MarkerSettings)
    base: Annotated[BaseSettings, short_for("born")] | None = None
    index: Indices | None = None
    extra_columns: ExtraColumns = []
    report: bool = True
    solutions: SolutionsFile | None = None
    output: Name = "results"

    _with_a_major_gene = model_validator(mode="before")(with_shorter_chains)

    @property
    def data_sources(self) -> dict[Key, DataSource]:
        if isinstance(self.data, list):
            return {("data", index): one for index, one in enumerate(self.data)}
        return {("data",): self.data}
