"""One trait's draws in the user's units, and the quantities that do not depend on loci's labels."""

from dataclasses import dataclass

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.qtl.bayes.layout import Layout
from genevalcli.qtl.bayes.moves import COUNT, EXPLAINED, POSITIONS, VARIANCE
from genevalcli.qtl.bayes.traits import Trait


@dataclass(frozen=True)
class Draws:
    layout: Layout
    trait: Trait
    # By chain and draw.
    count: Floats2
    variance: Floats2
    explained: Floats2
    coefficients: Floats2  # as the sampler has them, a row for each draw
    # A row for every locus of every draw, in the order of the draws and then of the map.
    draw: Longs
    position: Floats  # on the line
    chromosome: Longs
    effects: Floats2

    @classmethod
    def of(cls, layout: Layout, trait: Trait, index: int, parameters: Parameters) -> "Draws":
        draws, coefficients = parameters[f"draws {index}"], parameters[f"coefficients {index}"]
        effects = coefficients[..., trait.target.fixed :].reshape(
            *draws.shape[:2], -1, len(trait.effects)
        )
        count, variance, explained = (draws[..., one] for one in (COUNT, VARIANCE, EXPLAINED))
        present = np.arange(trait.target.most) < count[..., None]
        draw = np.repeat(np.arange(count.size), count.ravel().astype(np.int64))
        position = draws[..., POSITIONS:][present]
        order = np.lexsort((position, draw))
        return cls(
            layout, trait, count, variance * trait.unit**2, explained / (explained + variance),
            coefficients.reshape(count.size, -1), draw, position[order],
            layout.chromosome_at(position[order]), effects[present][order] * trait.unit,
        )  # fmt: skip

    def by_chromosome(self, values: Floats | None = None) -> Floats3:
        """The sum of a value over each chromosome's loci, or their number."""
        keys, size = self.chromosome * self.count.size + self.draw, len(self.layout.names)
        sums = np.bincount(keys, values, size * self.count.size)
        return sums.reshape(size, *self.count.shape).astype(float)

    def quantities(self) -> dict[tuple[str, str | None], Floats2]:
        """By parameter and chromosome."""
        found = {"loci": self.count}
        if self.trait.single:
            effects = self.effects.T.reshape(-1, *self.count.shape)
            found = dict(zip(self.trait.effects, effects, strict=True))
        if len(self.trait.target.response):
            found["variance_explained"] = self.explained
        found["residual_variance"] = self.variance
        held = zip(self.layout.names, self.by_chromosome(), strict=True)
        return {(name, None): own for name, own in found.items()} | {
            ("loci", name): own for name, own in held
        }

    def monitored(self) -> dict[tuple[str, str | None], Floats2]:
        """Chains could agree on a chromosome's number of loci, and not on where they are."""
        sums = zip(self.layout.names, self.by_chromosome(self.position), strict=True)
        return self.quantities() | {("positions", name): own for name, own in sums}
