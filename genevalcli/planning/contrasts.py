"""The config's named contrasts: their standard errors, and the power to detect given sizes."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.special import nctdtr, nctdtrinc, stdtrit

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.errors import InputError, check_number, suggestion
from genevalcli.inference.combinations import Combinations, EstimatedCombinations
from genevalcli.inference.fixed_tests import estimate_rows
from genevalcli.inference.means import contrast_rows
from genevalcli.io.output import with_gaps
from genevalcli.model.levels import class_levels
from genevalcli.planning.precision import LEVEL
from genevalcli.preparation import Prepared

USUAL_POWER = 0.8
MOST_FREEDOM = 1e6


class Contrasts:
    def __init__(self, prepared: Prepared, differences: Mapping[str, float]) -> None:
        self._description, self._settings = (
            prepared.description,
            prepared.config.inference.contrasts,
        )
        self.rows = contrast_rows(self._settings, self._description)
        names = [
            (
                row.labels["contrast"],
                f"{row.labels['contrast']}.{self._description.traits[row.trait]}",
            )
            for row in self.rows
        ]
        known = [name for pair in names for name in pair]
        for name, size in differences.items():
            if name not in known:
                advice = suggestion(name, known) if known else "Define it in `inference.contrasts`."
                raise InputError(f"--difference {name}: no contrast has this name. {advice}")
            check_number(f"--difference {name}", size, -np.inf)
        self._sizes = np.array(
            [differences.get(own, differences.get(name, np.nan)) for name, own in names], float
        )

    def planted(self) -> Floats2:
        """By record and trait: the least effects of the classes that have the sizes asked for."""
        records = self._description.records
        effects = np.zeros(records.response.shape)
        groups: dict[tuple[str, int], list[tuple[dict[str, float], float]]] = {}
        for row, size in zip(self.rows, self._sizes, strict=True):
            if np.isfinite(size) and row.weights is not None:
                one = self._settings[row.labels["contrast"]]
                groups.setdefault((one.effect, row.trait), []).append((one.levels, size))
        for (term, trait), asked in groups.items():
            levels = class_levels(records.table, term, records.observed[:, trait])
            labels = levels.labels.to_pylist()
            weights = [[own.get(label, 0.0) for label in labels] for own, _ in asked]
            values = np.linalg.lstsq(weights, [size for _, size in asked])[0]
            effects[:, trait] += values[levels.of_record]
        return effects

    def errors(self, likelihood: Likelihood, solution: Floats) -> list[float]:
        """Of their estimates from simulated records, in which every fixed effect is 0."""
        found, origin = (
            Combinations(self._description, likelihood.equations, one)
            for one in (solution, 0 * solution)
        )
        return [
            np.nan
            if row.weights is None
            else found.estimate(row.trait, row.weights) - origin.estimate(row.trait, row.weights)
            for row in self.rows
        ]

    def table(
        self, likelihood: Likelihood, point: Point, variances: Variances, replicates: Floats2 | None
    ) -> pa.Table:
        """`point` is the latest one, and `replicates` holds their `errors`."""
        combinations = EstimatedCombinations(self._description, likelihood, point, variances)
        rows = estimate_rows(combinations, self.rows, tested=False)
        errors, freedom = (rows[name].to_numpy() for name in ("se", "df"))
        freedom = np.fmin(freedom, MOST_FREEDOM)
        critical = stdtrit(freedom, 1 - LEVEL / 2)
        shifts = np.minimum(np.abs(self._sizes) / errors, critical + 30)
        # Far in its tail the distribution function gives NaN for 0.
        power = sum(np.nan_to_num(nctdtr(freedom, side * shifts, -critical)) for side in (-1, 1))
        numbers = {
            "detectable": errors * nctdtrinc(freedom, 1 - USUAL_POWER, critical),
            "difference": self._sizes,
            "power": power + 0 * shifts,
        }
        if replicates is not None:
            numbers["replicates_se"] = np.sqrt(np.mean(replicates**2, axis=0)) + 0 * errors
        table = rows.select(["contrast", "trait", "se", "df"])
        for name, values in numbers.items():
            table = table.append_column(name, with_gaps(values))
        return table.append_column("note", rows["note"])
