"""The one model form. Engines see nothing else.

Each record is a vector of traits, y = Σ terms + e. A term has levels, and each level has a block
of `width` components. Every number here is in internal units, in which each trait is centred and
has a variance near 1; `Covariance.basis` and `FixedReport` lead back to the user's. Where a trait
has an `Outcome`, y is latent. For categories and counts it is neither centred nor scaled.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags2, Floats, Floats2, Indices, Longs
from genevalcli.linalg.tiny import eigh
from genevalcli.model.priors import InverseWishart
from genevalcli.model.relationship import Relationship

if TYPE_CHECKING:
    from genevalcli.model.nonlinear.form import FirstStage
    from genevalcli.model.segregation.form import MajorGene
    from genevalcli.model.serial.form import Serial

# The smallest eigenvalues that the equations are built with; anything less counts as zero.
# The residual's is larger because it is inverted, where a random effect's only scales columns.
RANDOM_FLOOR = 1e-10
RESIDUAL_FLOOR = 1e-7
# The name of the values of `Residual.serial` among the further parameters of a fit.
SERIAL = "serial"


def connected(links: Flags2) -> Flags2:
    """The pairs that some chain of links joins."""
    return np.linalg.matrix_power(links | np.eye(len(links), dtype=bool), len(links))


@dataclass(frozen=True)
class Tails:
    """Student-t: each independent vector has the matrix over a weight from Gamma(df/2, df/2).

    Those vectors are a residual's records, and the rows of a random effect's
    `RootedRelationship.root`: its levels, or its Mendelian sampling terms.
    """

    df: float | None  # None if it is estimated


@dataclass(frozen=True)
class Covariance:
    """The covariance matrix among the components of a random effect, or of the residual."""

    effect: str
    components: list[str]
    basis: Floats2  # upper triangular: the user's components are this times the internal ones
    start: Floats2  # the value itself, where it is not estimated
    free: Flags2  # the entries that are estimated
    informed: Flags2  # false for a pair of components that no record bears on
    floor: float
    rank: int | None = None  # the highest rank allowed, if it is reduced
    prior: InverseWishart | None = None
    tails: Tails | None = None  # with these the matrix is a scale, (df - 2) / df of the variance

    @property
    def estimated(self) -> bool:
        return bool(self.free.any())

    def inflation(self, df: np.ndarray | None = None) -> np.ndarray | float:
        """The variance over the matrix. `df` is used if the degrees of freedom are estimated."""
        known = (self.tails.df or df) if self.tails else None
        return 1.0 if known is None else known / (known - 2)

    def in_user_units(self, matrices: np.ndarray) -> np.ndarray:
        return self.basis @ matrices @ self.basis.T

    def blocks(self) -> list[Longs]:
        """The sets of components with something to estimate that are independent of the rest."""
        block = connected(self.free | (self.start != 0)).argmax(axis=1)
        members = (np.flatnonzero(block == one) for one in np.unique(block))
        return [own for own in members if self.free[own].any()]

    def prior_of(self, block: Longs) -> InverseWishart:
        """The prior's margin for one block."""
        assert self.prior
        return self.prior.margin(block)

    def root(self, matrix: Floats2) -> Floats2:
        """Λ with orthogonal columns and ΛΛ' = matrix, its eigenvalues raised to the floor."""
        values, vectors = eigh(matrix)
        return vectors * np.sqrt(np.maximum(values, self.floor))


@dataclass(frozen=True)
class Column:
    """Each record's `trait` gains `values` times `component` of the level named by `slot`."""

    slot: int
    component: int
    trait: int
    values: Floats | None = None  # None stands for ones


@dataclass(frozen=True)
class Term:
    name: str
    levels: int
    width: int
    slots: list[Indices]  # each gives one level for every record
    columns: list[Column]


@dataclass(frozen=True)
class FixedTerm(Term):
    pinned: Flags2  # by level and component: dependent equations, held at zero


@dataclass(frozen=True)
class RandomTerm(Term):
    relationship: Relationship
    covariance: Covariance
    outputs: Floats2  # what is reported of each level: these rows times its components
    mapping: Floats2 | None = None  # if the reported levels are not the equations': u = Mw
    stands_for_fixed: bool = False  # it is a fixed effect with a normal prior

    def reported(self, effects: np.ndarray) -> np.ndarray:
        """From effects by level and component, with any leading axes, to what users read."""
        values = effects @ self.outputs.T if self.width > 1 else effects * self.outputs.T
        return values if self.mapping is None else self.mapping @ values


@dataclass(frozen=True)
class Residual:
    """Records that share a pattern have the same traits observed and the same covariance."""

    covariances: list[Covariance]
    pattern: Indices  # of each record
    observed: Flags2  # by pattern and trait
    covariance_of: Longs  # by pattern
    noise: Floats2 | None = None  # by pattern and trait: a known variance on top of the matrix
    serial: "Serial | None" = None  # equations need the `whitened` model, which has none
    individual: Indices | None = None  # by record, if an individual's share one Student-t weight


@dataclass(frozen=True)
class FixedReport:
    """The fixed effects as users read them: `matrix` times the fixed equations, plus `offset`."""

    matrix: sp.csr_array
    offset: Floats


@dataclass(frozen=True)
class GroupBase:
    """With fixed groups the equations are singular, and this picks one solution.

    Adding a column of `null` to the effects changes no fitted value. The solution reported has
    `measure @ effects = 0`, and `measure @ null` is the identity.
    """

    null: Floats2
    measure: sp.csr_array
    weakest: float  # the least information on a difference between groups, per unknown parent

    @property
    def floor(self) -> float:
        """For the grouped effects. The groups enter the equations divided by Λ, and what the
        records say of them is a difference of large numbers that must outlast rounding."""
        return float(np.clip(1e-9 / self.weakest, 1e-7, 1e-4))

    def rebased(self, effects: np.ndarray) -> np.ndarray:
        """For a vector of effects, or for each column of a matrix."""
        return effects - self.null @ (self.measure @ effects)


@dataclass(frozen=True)
class Categories:
    """A record is in category j if y + offset lies between thresholds j - 1 and j.

    The residual variance is held at that of the link's distribution.
    """

    trait: int
    codes: Longs  # by record, -1 where missing
    count: int
    thresholds: Floats  # starting values; the first stays at 0
    link: Literal["probit", "logit"]
    offset: Floats  # by record; 0 unless the prior of a fixed effect has a mean
    # What each component of a level of `Model.merit` adds to y, on the average record.
    merit_weights: Floats | None = None


@dataclass(frozen=True)
class Limits:
    """y lies between these, by record: equal where it is exact, infinite where it is open."""

    trait: int
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Counts:
    """A record's count is Poisson with mean exp(y + offset). Both are 0 where it is missing."""

    trait: int
    counts: Floats
    offset: Floats


Outcome = Categories | Limits | Counts


@dataclass(frozen=True)
class Model:
    response: Floats2  # records by traits, 0 where missing; a starting value where y is latent
    fixed: list[FixedTerm]
    random: list[RandomTerm]
    residual: Residual
    fixed_report: FixedReport
    # From internal units to the user's: for the full log-likelihood, and more for the restricted.
    log_likelihood_shift: float
    restricted_shift: float
    group_base: GroupBase | None = None
    outcomes: list[Outcome] = field(default_factory=list)  # in the order of their traits
    merit: int | None = None  # the random term that animals are ranked on
    # With a nonlinear curve, this model's records are the subjects, and its traits the parameters.
    first_stage: "FirstStage | None" = None
    major_gene: "MajorGene | None" = None

    @property
    def gaussian(self) -> bool:
        """Whether one set of linear equations gives the effects at given variances."""
        return not (self.outcomes or self.first_stage or self.heavy_tailed)

    def whitened(
        self, values: Floats | None = None, matrices: list[Floats2] | None = None
    ) -> "Model":
        """With independent records, at these or the starting values of `Residual.serial`."""
        if not (serial := self.residual.serial):
            return self
        own = (matrices or [one.start for one in self.covariances])[len(self.random) :]
        return serial.applied(self, serial.whitening(values, own))

    @property
    def heavy_tailed(self) -> bool:
        return any(one.tails for one in self.covariances)

    @property
    def starts(self) -> Longs:
        """Equations run term by term, then level by level, then component by component."""
        return np.cumsum([0, *(term.levels * term.width for term in self.terms)])

    @property
    def group_equations(self) -> Longs:
        starts = self.starts[len(self.fixed) :]
        counts = [term.relationship.groups * term.width for term in self.random]
        spans = [start + np.arange(count) for start, count in zip(starts, counts, strict=False)]
        return np.concatenate([np.zeros(0, np.int64), *spans])

    @property
    def sample_sizes(self) -> list[int]:
        """For each covariance matrix, the number of independent vectors that have it."""
        by_class = np.bincount(self.residual.covariance_of[self.residual.pattern])
        return [term.levels - term.relationship.groups for term in self.random] + by_class.tolist()

    @property
    def terms(self) -> list[Term]:
        return [*self.fixed, *self.random]

    @property
    def covariances(self) -> list[Covariance]:
        """In the order that every list of matrices follows: random effects, then the residual."""
        return [term.covariance for term in self.random] + self.residual.covariances

    @property
    def all_covariances(self) -> list[Covariance]:
        """Those that a fit reports: any first stage's follow."""
        return self.covariances + (self.first_stage.model.covariances if self.first_stage else [])

    @property
    def observed(self) -> Flags2:
        return self.residual.observed[self.residual.pattern]

    @property
    def rank(self) -> int:
        """Of the fixed effects, with any fixed groups."""
        groups = len(self.group_equations) - (
            self.group_base.null.shape[1] if self.group_base else 0
        )
        return groups + sum(int((~term.pinned).sum()) for term in self.fixed)
