"""The accuracy of the breeding values that a design gives, by kind of animal."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Floats, Floats2, Floats3
from genevalcli.engines.blup import read_solutions
from genevalcli.engines.fit import Fit, Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.equations.system import System
from genevalcli.io.labels import rows_among
from genevalcli.io.output import with_gaps
from genevalcli.merit.chosen import recorded
from genevalcli.preparation import Prepared
from genevalcli.results.effect_tables import column_prefixes, genetic_variances


class Accuracy:
    """Lists here are by genetic effect, and their arrays by animal and output."""

    def __init__(self, prepared: Prepared, likelihood: Likelihood, point: Point) -> None:
        """`point` is the latest one, at the assumed variances. This inverts its factor."""
        system = point.system
        likelihood.equations.factor.invert()
        solutions = read_solutions(system, point.solution, likelihood.equations, system.matrices)
        fit = Fit(solutions, Variances(system.matrices), True, 1)
        published = prepared.merit.after(prepared.model, prepared.description, fit)
        self._model, self._description = published.model, published.description
        self._prefixes = column_prefixes(self._description)
        self._priors, self._unexplained = [], []
        for at in self._prefixes:
            shown, term = self._description.effects[at].levels.shown, self._model.random[at]
            variances = genetic_variances(self._model, published.fit, at)
            priors = np.outer(term.relationship.variances[shown], variances)
            self._priors.append(np.where(priors > 0, priors, np.nan))
            errors = published.fit.solutions.random[at].errors[shown]
            self._unexplained.append(errors**2 / self._priors[-1])

    def values(self, system: System, solution: Floats) -> list[Floats2]:
        model, effects = self._model, system.effects(solution)
        if model.group_base:
            effects = model.group_base.rebased(effects)
        return [
            model.random[at].reported(system.design.block(effects, len(model.fixed) + at))[
                self._description.effects[at].levels.shown
            ]
            for at in self._prefixes
        ]

    def squares(self, found: list[Floats2], true: list[Floats2]) -> list[Floats3]:
        """Those of the errors and of the true values, over the prior variances."""
        every = zip(found, true, self._priors, strict=True)
        return [np.array([a - b, b]) ** 2 / prior for a, b, prior in every]

    def by_animal(self, values: list[Floats2], kind: str = "") -> pa.Table:
        effects = [self._description.effects[at] for at in self._prefixes]
        ids = effects[0].levels.labels
        if len(effects) > 1:
            ids = pa.concat_arrays([one.levels.labels for one in effects]).unique()
        columns = {"animal": ids}
        for effect, prefix, own in zip(effects, self._prefixes.values(), values, strict=True):
            rows = rows_among(ids, effect.levels.labels)
            for name, column in zip(effect.outputs, own.T, strict=True):
                columns[f"{kind}{prefix}{name}"] = with_gaps(np.append(column, np.nan)[rows])
        return pa.table(columns)

    def reliabilities(self) -> pa.Table:
        return self.by_animal([_reliability(one) for one in self._unexplained], "rel_")

    def table(self, replicates: list[Floats3] | None) -> pa.Table:
        """`replicates` is the sum of their `squares`."""
        parts = []
        for place, (at, prefix) in enumerate(self._prefixes.items()):
            names = [prefix + one for one in self._description.effects[at].outputs]
            for kind, rows in self._kinds(at).items():
                columns = {"trait": names, "animals": [kind] * len(names)}
                columns["count"] = np.full(len(names), rows.sum())
                shares = {"accuracy": self._unexplained[place][rows].mean(axis=0)}
                if replicates:
                    shares["replicates_accuracy"] = np.divide(*replicates[place][:, rows].sum(1))
                for name, share in shares.items():
                    columns[name] = with_gaps(np.sqrt(_reliability(share)))
                parts.append(pa.table(columns))
        table = pa.concat_tables(parts)
        first = rows_among(table["trait"].combine_chunks(), table["trait"].unique())
        return table.take(np.argsort(first, kind="stable"))

    def _kinds(self, at: int) -> dict[str, Flags]:
        effect, pedigree = self._description.effects[at], self._description.records.pedigree
        kinds = {"recorded": recorded(effect)}
        if pedigree:
            own = np.append(pedigree.genotype, -2)[rows_among(effect.levels.labels, pedigree.ids)]
            kinds["sires"], kinds["dams"] = (np.isin(own, one) for one in pedigree.parents.T)
        others = ~np.any(list(kinds.values()), axis=0)
        kinds |= {"others": others, "all": np.ones_like(others)}
        return {kind: rows for kind, rows in kinds.items() if rows.any()}


def _reliability(unexplained: np.ndarray) -> np.ndarray:
    return np.where(unexplained > 1 - 1e-12, 0.0, 1 - unexplained)
