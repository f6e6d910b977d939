"""What the results need to know of a nonlinear curve."""

from dataclasses import dataclass

import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.config.nonlinear import TraitCurve
from genevalcli.model.building import Description
from genevalcli.model.nonlinear.shapes import Curve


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
