"""The first stage of a nonlinear curve, as engines see it."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Indices
from genevalcli.model.form import FixedReport, Model
from genevalcli.model.nonlinear.arithmetic import AtTimes

# The name of `FirstStage.means` among the further parameters of a fit.
MEANS = "curve_means"


@dataclass(frozen=True)
class FirstStage:
    """`model.response` is `values(theta)`, plus the fixed terms and the residual of `model`.

    `theta` is the second stage's latent response: by subject and parameter, in its internal units.
    """

    model: Model  # it has no random term and no mean
    subject: Indices  # of each record: a record of the second stage
    common: Flags  # by parameter: it has no random part, and zeros in the second stage's residual
    formula: AtTimes
    origins: Floats2  # by subject and parameter
    scales: Floats  # by parameter
    factors: Floats | float  # by record: from the trait's units to internal ones, with any weight
    average: FixedReport  # of each parameter's fixed part, over the subjects, from all equations

    def in_user_units(self, theta: Floats2) -> Floats2:
        """On the working scale."""
        return self.origins + theta * self.scales

    def values(self, theta: Floats2) -> Floats:
        """Not finite where the formula is undefined."""
        values = self.formula.values(self.in_user_units(theta))
        with np.errstate(all="ignore"):
            return np.multiply(values, self.factors, out=values)

    def linearised(self, theta: Floats2) -> tuple[Floats, Floats2]:
        """The values, and their gradients by parameter and record."""
        return self.formula.linearised(self.in_user_units(theta), self.scales, self.factors)

    def means(self, effects: Floats) -> Floats:
        """The average subject's parameters in the user's units, from the second stage's effects."""
        return self.average.matrix @ effects + self.average.offset
