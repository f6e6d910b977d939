"""The arrays that the kernels work on, for one trait. Individuals are on the last axis."""

from typing import NamedTuple

from genevalcli.compiled import Bytes2, Floats, Floats2, Floats3, Longs


class Line(NamedTuple):
    """The chromosomes end to end, in cM, and cut into cells. Every marker is at an edge."""

    edges: Floats
    chromosome: Longs  # by cell
    marker: Longs  # by cell: the last before it
    marker_at: Floats
    morgans: Floats  # by marker
    calls: Bytes2
    emissions: Floats2  # by call and genotype
    # By marker: each genotype's probability given the calls up to it, or from it on.
    from_left: Floats3
    from_right: Floats3


class Target(NamedTuple):
    """The posterior. Its unit is the SD of the records about their fixed effects."""

    response: Floats  # less the fit of those effects
    fixed: int  # their rank
    coding: Floats2  # by genotype and effect
    precisions: Floats  # of the effects' priors
    prior_squares: float  # of the residual variance
    prior_df: float
    expected: float  # loci, before their number is limited
    fewest: int
    most: int
    offers: Floats  # by edge: the chance that a position is proposed before it


class State(NamedTuple):
    """The columns are an orthonormal basis of the fixed effects, and then each locus's codes."""

    count: Longs  # one number
    variance: Floats  # one number
    positions: Floats
    cells: Longs
    genotypes: Bytes2
    columns: Floats2
    products: Floats2  # of the columns with each other
    totals: Floats  # of the columns with the response
    coefficients: Floats
    moves: Longs  # of each kind, those tried and then those accepted


class Work(NamedTuple):
    precisions: Floats  # of each column's prior
    factor: Floats2
    vectors: Floats2
    messages: Floats3  # from the left, from the right, and from one call
    chances: Floats3  # of the genotypes where a locus is, and where it is proposed
    expected: Floats2  # codes, by effect
    residuals: Floats
