"""All that is reported of the variances: the usual parameters, and the user's own functions."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pyarrow as pa

from genevalcli.engines.fit import Variances
from genevalcli.errors import SettingError, suggestion
from genevalcli.io.expressions import Expression
from genevalcli.io.table import Table
from genevalcli.model.building import Description
from genevalcli.model.form import SERIAL, Model
from genevalcli.model.marker_model import marker_term
from genevalcli.results.formulas import VARIANCE, Formulas, Quantity
from genevalcli.results.structure import serial_quantities
from genevalcli.results.timeline import Timeline


class Definitions:
    def __init__(
        self, model: Model, description: Description, functions: Mapping[str, str]
    ) -> None:
        self.model, self.description = model, description
        self._functions = {
            name: Expression(text, ("inference", "functions", name))
            for name, text in functions.items()
        }
        self.timeline = Timeline.of(description)
        starts = [one.start for one in model.all_covariances]
        self.quantities(starts, curves=False)  # Checks the names.

    def quantities(
        self, matrices: list[np.ndarray], curves: bool = True, rest: Variances | None = None
    ) -> list[Quantity]:
        """Every variance and covariance, then every genetic parameter, in the user's units.

        `rest` has the thresholds and degrees of freedom that go with the matrices.
        """
        rest = rest or Variances(matrices)
        with np.errstate(all="ignore"):
            found = self.overall(matrices, rest)
            found += self._user_functions(found)
            return found + self.along_curves(matrices, rest) if curves else found

    def formulas(self, matrices: list[np.ndarray], rest: Variances) -> Formulas:
        values = [
            matrix * (one.informed | ~one.free)
            for one, matrix in zip(self.model.covariances, matrices, strict=False)
        ]
        return Formulas(
            self.model, self.description, values, self.timeline, rest.dfs, rest.named.get(SERIAL)
        )

    def overall(self, matrices: list[np.ndarray], rest: Variances) -> list[Quantity]:
        at = self.formulas(matrices, rest)
        if self.model.major_gene:
            from genevalcli.results.segregation.quantities import GeneQuantities

            found = GeneQuantities(self.model, rest, matrices[0].shape[:-2]).with_those_of(at)
        else:
            found = [*at.components(), *at.ratios(None), *at.correlations()]
        return found + list(self._shapes(rest, matrices[0].shape[:-2]))

    def along_curves(self, matrices: list[np.ndarray], rest: Variances) -> list[Quantity]:
        return list(self.formulas(matrices, rest).along_curves()) if self.timeline else []

    def _shapes(self, rest: Variances, shape: tuple[int, ...]) -> Iterator[Quantity]:
        traits = self.description.records.traits
        for trait, categories in traits.categories.items():
            count, name = len(categories) - 1, traits.names[trait]
            values = np.broadcast_to(rest.thresholds.get(trait, 0.0), (*shape, count))
            errors = rest.threshold_errors.get(trait, np.full(count, np.nan))
            for at in range(count if count > 1 else 0):
                between = f"{categories[at]}|{categories[at + 1]}"
                error = errors[at] if at else np.nan
                yield Quantity("threshold", between, name, name, values[..., at], error=error)
        for index, one in enumerate(self.model.covariances):
            if one.tails:
                df = np.broadcast_to(one.tails.df or rest.dfs.get(index, np.nan), shape)
                yield Quantity("degrees_of_freedom", one.effect, None, None, df)
        if serial := self.model.residual.serial:
            values = rest.named.get(SERIAL, serial.start)
            yield from serial_quantities(
                self.model, np.broadcast_to(values, (*shape, values.shape[-1]))
            )
        if (found := marker_term(self.model)) and found[1].selects:
            pi = np.broadcast_to(rest.named.get("pi", np.nan), shape)
            yield Quantity("pi", self.model.random[found[0]].name, None, None, pi)

    def _user_functions(self, found: list[Quantity]) -> list[Quantity]:
        if not self._functions:
            return []
        known = {one.name: one.value for one in found}
        for one, covariance in product(found, self.model.all_covariances):
            if one.parameter == VARIANCE and one.effect == covariance.effect:
                names = [
                    f"{one.effect}.{one.first}.{one.second}",
                    f"{one.effect}.{one.second}.{one.first}",
                ]
                names += [f"{one.effect}.{one.first}"] * (one.first == one.second)
                known |= dict.fromkeys(
                    names + [covariance.effect] * (len(covariance.components) == 1), one.value
                )
        shape, results = found[0].value.shape, []
        for name, expression in self._functions.items():
            for column in expression.columns:
                if column not in known:
                    advice = suggestion(column, sorted(known, key=len))
                    raise SettingError(
                        expression.key, f"'{column}' is not a variance of this model. {advice}"
                    )
            numbers = {column: np.ravel(known[column]) for column in expression.columns}
            columns = {
                column: pa.array(one, mask=~np.isfinite(one)) for column, one in numbers.items()
            }
            table = Table(name, list(columns), columns, np.arange(found[0].value.size))
            known[name] = expression.evaluate(table).reshape(shape)
            results.append(Quantity(name, None, None, None, known[name]))
        return results
