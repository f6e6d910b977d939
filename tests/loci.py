"""Small crosses, and the exact posterior of their loci. It shares no code with the product."""

from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd

# The markers' positions on each chromosome. Two coincide, and all are at edges of cells.
MAP = {"1": [5, 15, 15, 22.5, 40], "2": [0, 15]}
CELL, ERROR = 2.5, 0.03
PRIORS = {"additive_sd": 2.0, "dominance_sd": 1.2, "residual_scale": 0.3, "residual_df": 4}
DEFAULTS = dict.fromkeys(PRIORS) | {"residual_df": 1}
# From normal values to records that are far from normal.
SHAPES = {
    "lognormal": np.exp,
    "outliers": lambda values: values + 12 * (np.arange(len(values)) < 3),
    "mostly zeros": lambda values: np.maximum(values - 1, 0),
}


@dataclass
class SmallCross:
    gametes: int  # from the F1: one in a backcross, two in an F2
    markers: dict = field(default_factory=lambda: MAP)
    calls: np.ndarray = None  # by individual and marker: copies of B, or -1
    records: pd.DataFrame = None

    def simulate(self, generator, count, loci, effects, variance, untyped=0.3):
        """`loci` are pairs of a chromosome and a position. The records depend on `x` too."""
        places = [(name, at) for name, own in self.markers.items() for at in own] + list(loci)
        doses, last = np.zeros((count, len(places)), int), (None, 0)
        alleles = np.zeros((count, self.gametes), bool)
        for index in sorted(range(len(places)), key=places.__getitem__):
            name, at = places[index]
            chance = haldane(at - last[1]) if name == last[0] else 0.5
            alleles ^= generator.random(alleles.shape) < chance
            doses[:, index], last = alleles.sum(axis=1), (name, at)
        calls, at_loci = np.split(doses, [len(places) - len(loci)], axis=1)
        slips = generator.integers(1, self.gametes + 1, calls.shape)
        calls = (calls + slips * (generator.random(calls.shape) < ERROR)) % (self.gametes + 1)
        self.calls = np.where(generator.random(calls.shape) < untyped, -1, calls)
        x = generator.normal(size=count)
        y = 10 + x + np.sqrt(variance) * generator.normal(size=count)
        y += (self.coding[at_loci] * np.reshape(effects, (-1, self.gametes))).sum(axis=(1, 2))
        self.records = pd.DataFrame({"id": [f"i{at}" for at in range(count)], "x": x, "y": y})
        return self

    @property
    def coding(self):
        return np.array([[0, 0], [1, 1], [2, 0]])[: self.gametes + 1, : self.gametes]

    def config(self, covariates=(), gibbs=None, normal_scores=False, **posterior):
        rows = [(name, at) for name, own in self.markers.items() for at in own]
        markers = pd.DataFrame(rows, columns=["chr", "cM"])
        markers.insert(0, "marker", [f"m{at}" for at in range(len(rows))])
        calls = pd.DataFrame(np.array([*"AHB-"])[self.calls], columns=markers.marker.tolist())
        priors = {key: one for key, one in PRIORS.items() if self.gametes == 2 or "dom" not in key}
        qtl = {
            "cross": ["backcross", "f2"][self.gametes - 1],
            "genotypes": pd.concat([self.records.id, calls], axis=1),
            "map": markers,
            "codes": [*"AHB"][: self.gametes + 1],
            "error_rate": ERROR,
            "normal_scores": normal_scores,
            "permutations": 0,
            "step": CELL,
            "posterior": priors | posterior,
        }
        model = {"traits": ["y"], "covariates": list(covariates)}
        config = {"data": self.records, "model": model, "method": "qtl", "qtl": qtl}
        return config | {"gibbs": gibbs or {}}

    def cells(self, width=CELL):
        """Their middles."""
        return [
            (name, at)
            for name, own in self.markers.items()
            for at in np.arange(own[0] + width / 2, own[-1], width)
        ]

    def chances(self, loci):
        """By individual, of each combination of the loci's genotypes, given the calls."""
        doses = np.array([sum(one) for one in product((0, 1), repeat=self.gametes)])
        kinds = np.arange(self.gametes + 1)
        places = [(name, at) for name, own in self.markers.items() for at in own]
        objects = [(place, self.calls[:, at]) for at, place in enumerate(places)]
        joint, last = np.ones((len(self.calls), 1, len(doses))), (None, 0)
        for (name, at), calls in sorted(
            objects + [(one, None) for one in loci], key=lambda o: o[0]
        ):
            r = haldane(at - last[1]) if name == last[0] else 0.5
            joint = joint @ reduce(np.kron, [np.array([[1 - r, r], [r, 1 - r]])] * self.gametes)
            if calls is None:
                joint = joint[:, :, None] * (doses == kinds[:, None])
                joint = joint.reshape(len(joint), -1, len(doses))
            else:
                seen = np.where(calls[:, None] == doses, 1 - ERROR, ERROR / self.gametes)
                joint = joint * np.where(calls[:, None] < 0, 1, seen)[:, None]
            last = name, at
        return joint.sum(axis=2) / joint.sum(axis=(1, 2))[:, None]

    def enumerated(self, number, covariates=()):
        """For this many loci: the marginal likelihood, the expected loci in each cell, and the
        means of the residual variance and of the sum of each kind of effect.
        """
        count, cells = len(self.records), self.cells()
        design = np.column_stack([np.ones(count), self.records[list(covariates)]])
        contrasts = np.linalg.svd(design)[0][:, design.shape[1] :].T
        y, scales = contrasts @ self.records.y, np.tile(self._sds, number)
        kinds = np.array(list(product(range(self.gametes + 1), repeat=number)), int)
        codes = self.coding[kinds].reshape(len(kinds), -1) * scales
        everyone = np.indices([len(kinds)] * count).reshape(count, -1).T
        columns = contrasts @ codes[everyone]
        roots, axes = np.linalg.eigh(columns.swapaxes(1, 2) @ columns)
        totals = np.einsum("cj,cjk->ck", y @ columns, axes)
        sums = np.zeros((len(everyone), 2 + self.gametes))
        for v, weight in zip(*variance_grid(-4.5, 4.5, 19), strict=True):
            shrunk = totals / (roots + v)
            squares = (y @ y - (shrunk * totals).sum(axis=1)) / v
            density = np.exp(-(squares + np.log1p(roots / v).sum(axis=1)) / 2) / v ** (len(y) / 2)
            effects = np.einsum("cjk,ck->cj", axes, shrunk) * scales
            effects = effects.reshape(len(everyone), number, self.gametes).sum(axis=1)
            sums[:, :2] += weight * density[:, None] * [1, v]
            sums[:, 2:] += weight * density[:, None] * effects

        total, intensity = 0, np.zeros(len(cells))
        for chosen in combinations_with_replacement(range(len(cells)), number):
            chances = self.chances([cells[at] for at in chosen])
            orders = len(set(chosen)) if number == 2 else 1
            own = reduce(np.multiply.outer, chances).ravel() @ sums * orders / len(cells) ** number
            total += own
            np.add.at(intensity, list(chosen), own[0])
        return total[0], intensity / total[0], total[1:] / total[0]

    def by_quadrature(self, means, effects, variances, width):
        """For one locus in a backcross, on grids: the log10 Bayes factor against none, and the
        posterior by cell and effect.
        """
        y = self.records.y.to_numpy()
        chances = np.array([self.chances([cell]) for cell in self.cells(width)])
        prior = np.exp(-((effects / self._sds[0]) ** 2) / 2) / np.sqrt(2 * np.pi) / self._sds[0]
        found = 0
        for v, weight in zip(*variance_grid(*variances), strict=True):
            centres = means[:, None, None, None] + effects[:, None, None] * np.array([-0.5, 0.5])
            densities = np.exp(-((y[:, None] - centres) ** 2) / 2 / v) / np.sqrt(v)
            found += weight * np.einsum("cig,meig->cmei", chances, densities).prod(axis=3).sum(
                axis=1
            )
        found *= prior * (effects[1] - effects[0]) * (means[1] - means[0]) / len(chances)
        v, weights = variance_grid(-5, 5, 400)
        none = np.exp(-len(y) * (y.var() / v + np.log(v)) / 2) * np.sqrt(2 * np.pi * v / len(y))
        return np.log10(found.sum() / (none @ weights)), found / found.sum()

    @property
    def _sds(self):
        return np.array([PRIORS["additive_sd"], PRIORS["dominance_sd"]])[: self.gametes]


def haldane(centimorgans):
    return (1 - np.exp(-centimorgans / 50)) / 2


def variance_grid(low, high, count):
    """Evenly spaced in the logarithm, with the prior's weights but for a constant."""
    logarithms, step = np.linspace(low, high, count, retstep=True)
    v, df = np.exp(logarithms), PRIORS["residual_df"]
    return v, step * v ** (-df / 2) * np.exp(-df * PRIORS["residual_scale"] / 2 / v)
