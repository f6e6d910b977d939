"""What the results need to know of a nonlinear curve."""

from dataclasses import dataclass

import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.config.nonlinear import TraitCurve
from genevalcli.model.building import Description
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.model.nonlinear.shapes import Curve
from genevalcli.model.random import Part, RandomEffectOf, summary_times


@dataclass(frozen=True)
class CurveOf:
    description: Description  # of the records
    settings: TraitCurve
    curve: Curve
    times: Floats  # by record
    subjects: pa.Array  # their IDs

    @property
    def trait(self) -> str:
        return self.description.traits[0]

    def summaries(self) -> dict[str, Floats]:
        return summary_times(self.settings.at, self.settings.sums)

    def sides(self, effect: RandomEffectOf) -> dict[str, list[Part]]:
        """The direct and the maternal parts of a random effect, by their names on the trait."""
        found: dict[str, list[Part]] = {}
        for part in () if isinstance(effect, ShrunkEffect) else effect.parts:
            found.setdefault(self.trait + "_maternal" * part.maternal, []).append(part)
        return found
