"""The parameters of a major gene, in the user's units."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from genevalcli.engines.fit import Variances
from genevalcli.model.form import Model
from genevalcli.model.segregation.form import (
    ADDITIVE,
    CURVATURE,
    DOMINANCE,
    FREQUENCY,
    NAME,
    RESIDUAL,
    SKEW,
    locus_variances,
)
from genevalcli.results.formulas import PHENOTYPIC, VARIANCE, Formulas, Quantity

PRESENT = "gene_probability"


class GeneQuantities:
    """`shape` is that of the draws."""

    def __init__(self, model: Model, variances: Variances, shape: tuple[int, ...]) -> None:
        assert model.major_gene
        self._gene, self._polygenic = model.major_gene, model.random[model.major_gene.term]
        drawn = np.broadcast_to(variances.named.get(NAME, np.nan), (*shape, RESIDUAL))
        self._drawn = np.moveaxis(drawn, -1, 0)
        self._effects = self._gene.unit * self._drawn[[ADDITIVE, DOMINANCE]]
        a, d = self._effects
        self.additive, dominance = locus_variances(a, d, self._drawn[FREQUENCY])
        self.variance = self.additive + dominance

    def with_those_of(self, rest: Formulas) -> list[Quantity]:
        """The gene's variance counts in the phenotypic one, and in heritability."""
        found = [*rest.components(), *replace(rest, of_gene=self.variance).ratios(None)]
        name, trait = self._polygenic.name, self._polygenic.covariance.components[0]
        totals = {
            str(one.effect).removeprefix(PHENOTYPIC): one.value
            for one in found
            if one.is_a("phenotypic_variance")
        }
        own = [Quantity(VARIANCE, NAME, trait, trait, self.variance)]
        for one in found:
            ending = str(one.effect).removeprefix(name)
            if one.is_a("heritability") and ending in totals:
                total = one.value + self.additive / totals[ending]
                own.append(replace(one, effect=f"{name}+{NAME}{ending}", value=total))
                own.append(replace(one, parameter="polygenic_heritability"))
                share = self.variance / totals[ending]
                own.append(Quantity("variance_ratio", NAME + ending, trait, trait, share))
            else:
                own.append(one)
        return own + list(self._parameters(trait))

    def _parameters(self, trait: str) -> Iterator[Quantity]:
        gene, drawn = self._gene, self._drawn
        values = {PRESENT: 1.0 * (drawn[ADDITIVE] != 0)} if gene.chance_present < 1 else {}
        values |= {
            "allele_frequency": drawn[FREQUENCY],
            "additive_effect": self._effects[0],
            "dominance_effect": self._effects[1],
            "additive_variance": self.additive,
        }
        for parameter, value in values.items():
            yield Quantity(parameter, NAME, trait, trait, value)
        for parameter, place in (("skew", SKEW), ("curvature", CURVATURE)):
            if gene.held.get(place) != 0:
                yield Quantity(parameter, "residual", trait, trait, drawn[place])
