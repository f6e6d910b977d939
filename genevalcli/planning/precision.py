"""The standard errors of variances and genetic parameters, and the power to tell them from 0."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import chdtrc, chdtri, ndtr, ndtri

from genevalcli.compiled import Floats2, Floats3
from genevalcli.errors import listing
from genevalcli.io.output import with_gaps
from genevalcli.planning.information import Information
from genevalcli.results.formulas import VARIANCE, Quantity
from genevalcli.results.parameters import Definitions
from genevalcli.results.variance_tables import standard_errors

LEVEL = 0.05
# This many standard errors from 0, the power is 1 whatever the error would be at 0.
CERTAIN = 7
# A variance is tested at this share of itself, since the information at 0 has no two sides.
NEARLY_NONE = 0.01


@dataclass(frozen=True)
class Test:
    """Of a covariance, or of a variance through its share of the phenotypic one."""

    quantity: int
    critical: float  # what the estimate must pass, in either direction for a covariance
    power: float


class Precision:
    def __init__(
        self, definitions: Definitions, information: Information, matrices: list[Floats2]
    ) -> None:
        self._definitions, self._information, self._matrices = definitions, information, matrices
        self._quantities = definitions.quantities(matrices, curves=False)
        self.variances = variances = information.errors_at(matrices)
        self._errors = standard_errors(definitions, variances)[: len(self._quantities)]
        self._tests: dict[tuple[int, int, int], Test] = {}
        for at, one in enumerate(self._quantities):
            if self._is_tested(one) and self._errors[at] > 0 and one.entries[0] not in self._tests:
                self._tests[one.entries[0]] = self._test(at)

    def table(self, replicates: list[Floats3] | None) -> pa.Table:
        """`replicates` has each matrix's estimates."""
        found = self._quantities
        tests = [
            self._tests.get(one.entries[0]) if len(one.entries) == 1 else None for one in found
        ]
        numbers = {
            "assumed": np.array([float(f"{one.value:.12g}") for one in found]),
            "se": self._errors,
            "power": np.array([one.power if one else np.nan for one in tests]),
        }
        if replicates:
            estimates = self._definitions.quantities(replicates, curves=False)
            # A correlation has no value in a replicate where a variance came out as 0.
            values = np.ma.masked_invalid([one.value for one in estimates])
            passed = [
                np.mean(np.abs(values[one.quantity].filled(0)) > one.critical) if one else np.nan
                for one in tests
            ]
            numbers["replicates_mean"] = values.mean(axis=1).filled(np.nan)
            spreads = values.std(axis=1, ddof=1).filled(np.nan)
            numbers["replicates_se"] = np.where(
                spreads > 1e-9 * abs(numbers["assumed"]), spreads, np.nan
            )
            numbers["replicates_power"] = np.array(passed)
        names = {
            "parameter": [one.parameter for one in found],
            "effect": [one.effect for one in found],
            "trait1": [one.first for one in found],
            "trait2": [one.second for one in found],
        }
        return pa.table(
            {name: pa.array(one, pa.string()) for name, one in names.items()}
            | {name: with_gaps(one) for name, one in numbers.items()}
        )

    def warnings(self) -> list[str]:
        """Where estimates often end on a bound, the information overstates their spread."""
        near = [
            one.name.replace(":", " ")
            for one, error in zip(self._quantities, self._errors, strict=True)
            if (one.is_a("heritability") and min(one.value, 1 - one.value) < 2 * error)
            or (one.is_a("correlation") and 1 - abs(one.value) < 2 * error)
        ]
        text = (
            f"These lie within two standard errors of a bound, on which their estimates will often "
            f"end: {listing(near)}. The replicates are then the better guide."
        )
        return [text] if near else []

    def _is_tested(self, one: Quantity) -> bool:
        if len(one.entries) != 1:
            return False
        index, i, j = one.entries[0]
        covariance = self._definitions.model.covariances[index]
        # The coefficients of a curve are mixed in the matrix, so that none is one entry of it.
        plain = not np.triu(covariance.basis, 1).any() and covariance.free[i, j]
        return bool(plain and one.is_a("variance_ratio" if i == j else VARIANCE))

    def _test(self, at: int) -> Test:
        value, error = abs(float(self._quantities[at].value)), self._errors[at]
        _, i, j = self._quantities[at].entries[0]
        null = self._null_error(at) if value < CERTAIN * error else error
        if i != j:
            critical = -ndtri(LEVEL / 2) * null
            return Test(
                at, critical, ndtr((value - critical) / error) + ndtr((-value - critical) / error)
            )
        if (growth := (error - null) / ((1 - NEARLY_NONE) * value)) < 1e-3:
            critical = -ndtri(LEVEL) * null
            return Test(at, critical, ndtr((value - critical) / error))
        # An error that grows in line with the value is that of a mean square with these degrees of
        # freedom. For balanced families this gives very nearly the power of the F test.
        freedom, null = 2 / growth**2, error - growth * value
        quantile = chdtri(freedom, LEVEL)
        critical = null * (quantile / freedom - 1) / growth
        return Test(at, critical, chdtrc(freedom, quantile * max(null, 0) / error))

    def _null_error(self, at: int) -> float:
        """The error that the quantity would have if its entry were 0."""
        index, i, j = self._quantities[at].entries[0]
        matrix = self._matrices[index].copy()
        variance = matrix[i, i]
        if i == j:
            matrix[i] = matrix[:, i] = 0
            matrix[i, i] = NEARLY_NONE * variance
        else:
            matrix[i, j] = matrix[j, i] = 0
        error = np.nan
        if np.linalg.eigvalsh(matrix)[0] >= 0:
            matrices = [
                matrix if place == index else one for place, one in enumerate(self._matrices)
            ]
            error = standard_errors(self._definitions, self._information.errors_at(matrices))[at]
        return float(error if error > 0 else self._errors[at])
