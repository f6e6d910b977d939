"""The one model form. Engines see nothing else.

Each record is a vector of traits, y = Σ terms + e. A term has levels, and each level has a block
of `width` components. Every number here is in internal units, in which each trait is centred and
has a variance near 1; `Covariance.scales` and `FixedReport` lead back to the user's.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags2, Floats, Floats2, Indices, Longs
from genevalcli.model.relationship import Relationship

# The smallest eigenvalues that the equations are built with; anything less counts as zero.
# The residual's is larger because it is inverted, where a random effect's only scales columns.
RANDOM_FLOOR = 1e-10
RESIDUAL_FLOOR = 1e-7


@dataclass(frozen=True)
class InverseWishart:
    sums_of_squares: Floats2
    df: float


@dataclass(frozen=True)
class Covariance:
    """The covariance matrix among the components of a random effect, or of the residual."""

    effect: str
    components: list[str]
    scales: Floats  # a component's unit, in the user's units
    start: Floats2  # the value itself, where it is not estimated
    estimated: bool
    informed: Flags2  # false for a pair of components that no record bears on
    floor: float
    prior: InverseWishart | None = None

    def in_user_units(self, matrices: np.ndarray) -> np.ndarray:
        return matrices * np.outer(self.scales, self.scales)

    def root(self, matrix: Floats2) -> Floats2:
        """Λ with orthogonal columns and ΛΛ' = matrix, its eigenvalues raised to the floor."""
        values, vectors = np.linalg.eigh(matrix)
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


@dataclass(frozen=True)
class Residual:
    """Records that share a pattern have the same traits observed and the same covariance."""

    covariances: list[Covariance]
    pattern: Indices  # of each record
    observed: Flags2  # by pattern and trait
    covariance_of: Longs  # by pattern


@dataclass(frozen=True)
class FixedReport:
    """The fixed effects as users read them: `matrix` times the fixed equations, plus `offset`."""

    matrix: sp.csr_array
    offset: Floats


@dataclass(frozen=True)
class Model:
    response: Floats2  # records by traits, 0 where missing
    fixed: list[FixedTerm]
    random: list[RandomTerm]
    residual: Residual
    fixed_report: FixedReport
    log_likelihood_shift: float  # from internal units to the user's

    @property
    def terms(self) -> list[Term]:
        return [*self.fixed, *self.random]

    @property
    def covariances(self) -> list[Covariance]:
        """In the order that every list of matrices follows: random effects, then the residual."""
        return [term.covariance for term in self.random] + self.residual.covariances

    @property
    def observed(self) -> Flags2:
        return self.residual.observed[self.residual.pattern]

    @property
    def rank(self) -> int:
        return sum(int((~term.pinned).sum()) for term in self.fixed)
