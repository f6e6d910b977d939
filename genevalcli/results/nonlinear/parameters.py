"""The variances of both stages, the curve's means, and what they imply along the curve."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Fit, Variances
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.nonlinear.form import MEANS
from genevalcli.results.formulas import VARIANCE, Formulas, Quantity, correlation
from genevalcli.results.nonlinear.moments import Moments, moments, root
from genevalcli.results.parameters import Definitions
from genevalcli.results.stages import first_variances
from genevalcli.results.timeline import Timeline

CURVE = "curve"


def with_means(fit: Fit) -> Fit:
    """With a mode's means among its variances, whose errors are independent of theirs."""
    curves, variances = fit.solutions.curves, fit.variances
    if not curves or curves.means is None:
        return fit
    size = len(curves.means)
    directions = np.zeros((0, size)) if curves.mean_errors is None else root(curves.mean_errors)
    errors = variances.errors or [np.zeros((0, *one.shape)) for one in variances.matrices]

    def longer(own: np.ndarray) -> np.ndarray:
        return np.concatenate([own, np.zeros((len(directions), *own.shape[1:]))])

    named_errors = {name: longer(own) for name, own in variances.named_errors.items()}
    named_errors[MEANS] = np.pad(directions, ((len(errors[0]), 0), (0, 0)))
    named = variances.named | {MEANS: curves.means}
    variances = replace(
        variances, errors=list(map(longer, errors)), named=named, named_errors=named_errors
    )
    return replace(fit, variances=variances)


class CurveDefinitions(Definitions):
    """Its matrices are `Model.all_covariances`."""

    def __init__(
        self, model: Model, description: Description, functions: Mapping[str, str]
    ) -> None:
        assert model.first_stage and description.first_stage
        self._stage, self._of = model.first_stage, description.first_stage
        settings, times, records = self._of.settings, self._of.times, self._of.description
        line = Timeline.over(
            settings.column, times, (times.min(), times.max()), settings.at, records
        )
        self._records, self._points = Definitions(self._stage.model, records, {}), line.points
        self._records.timeline = line
        super().__init__(model, description, functions)

    def spread(self, variances: Variances) -> Floats2:
        """The covariance of a subject's parameters, at the estimates."""
        dfs = {index: np.median(one) for index, one in variances.dfs.items()}
        return self.formulas(variances.matrices, Variances([], dfs=dfs)).phenotypic_matrix()

    def moments(self, times: Floats, variances: Variances) -> Moments:
        """At the estimates."""
        centre = variances.estimate(MEANS)
        centre = self._stage.average.offset if centre is None else centre
        with np.errstate(all="ignore"):
            return moments(self._of.curve, times, centre, self.spread(variances))

    def quantities(
        self, matrices: list[np.ndarray], curves: bool = True, rest: Variances | None = None
    ) -> list[Quantity]:
        """Much depends on both means and variances, but has no error if its main part has none."""
        of_means = bool(rest and np.any(rest.named_errors.get(MEANS, 0)))
        of_variances = any(one.estimated for one in self.model.all_covariances)
        return [
            one
            if (of_means if one.is_a("mean", "median") else of_variances or not one.times)
            else replace(one, error=np.nan)
            for one in super().quantities(matrices, curves, rest)
        ]

    def overall(self, matrices: list[np.ndarray], rest: Variances) -> list[Quantity]:
        first = len(self.model.covariances)
        own = matrices[first:], first_variances(self.model, rest)
        of_records = [
            replace(one, entries=[(first + index, i, j) for index, i, j in one.entries])
            for one in self._records.overall(*own)
            if one.parameter != "phenotypic_variance"
        ]
        total = self.formulas(matrices, rest).phenotypic_matrix()
        return [*super().overall(matrices, rest), *of_records, *self._means(rest, total)]

    def along_curves(self, matrices: list[np.ndarray], rest: Variances) -> list[Quantity]:
        at, trait, times = self.formulas(matrices, rest), self._of.trait, self._points.tolist()
        own = matrices[len(self.model.covariances) :], first_variances(self.model, rest)
        residual, total = self._records.formulas(*own), at.phenotypic_matrix()
        curve = moments(self._of.curve, self._points, self._centre(rest), total)
        effects = list(self._between_times(at, curve.gradients))
        found = []
        for place, time in enumerate(times):
            pair, lasting = (time, time), curve.variances[..., place]
            found.append(Quantity("mean", CURVE, trait, trait, curve.means[..., place], times=pair))
            found.append(Quantity(VARIANCE, CURVE, trait, trait, lasting, times=pair))
            for noise in residual.ratios(time):  # One for each class of the residual there.
                whole = lasting + noise.value
                ending = (noise.effect or "").removeprefix("phenotypic")
                shares = [
                    ("heritability", effect, name, multiple * matrix[..., place, place])
                    for effect, name, multiple, matrix in effects
                    if multiple
                ]
                shares.append(("repeatability", CURVE, trait, lasting))
                found += [
                    Quantity(kind, effect + ending, name, name, value / whole, times=pair)
                    for kind, effect, name, value in shares
                ]
                found.append(replace(noise, value=whole))
        for effect, name, _, matrix in effects:
            for i, time in enumerate(times):
                pair = (time, time)
                found.append(Quantity(VARIANCE, effect, name, name, matrix[..., i, i], times=pair))
            for i, j in combinations(range(len(times)), 2):
                value = correlation(matrix[..., i, j], matrix[..., i, i], matrix[..., j, j])
                pair = (times[i], times[j])
                found.append(Quantity("correlation", effect, name, name, value, times=pair))
        return found

    def _between_times(
        self, at: Formulas, gradients: np.ndarray
    ) -> Iterator[tuple[str, str, float, np.ndarray]]:
        """Each effect, its part's name, what makes that a genetic variance, and its covariances."""
        for index, effect in enumerate(self.description.effects):
            for name, parts in self._of.sides(effect).items():
                own = [part.components.start for part in parts]
                slopes = gradients[..., [part.trait for part in parts]]
                matrix = at.variance(index)[..., own, :][..., own]
                maternal = parts[0].maternal
                heritable = effect.role == "animal" or (effect.role and not maternal)
                multiple = (1 if maternal else effect.genetic_multiple) if heritable else 0
                yield effect.name, name, multiple, slopes @ matrix @ slopes.mT
        matrix = gradients @ at.variance(len(self.model.random)) @ gradients.mT
        yield self.model.covariances[-1].effect, self._of.trait, 0, matrix

    def _centre(self, rest: Variances) -> np.ndarray:
        return rest.named.get(MEANS, self._stage.average.offset)

    def _means(self, rest: Variances, total: np.ndarray) -> Iterator[Quantity]:
        curve, centre = self._of.curve, np.broadcast_to(self._centre(rest), total.shape[:-1])
        for at, name in enumerate(curve.names):
            yield Quantity("mean", CURVE, name, name, centre[..., at])
        for at in np.flatnonzero(curve.positive):
            name = curve.natural_names[at]
            yield Quantity("median", CURVE, name, name, np.exp(centre[..., at]))
            yield Quantity(
                "mean", CURVE, name, name, np.exp(centre[..., at] + total[..., at, at] / 2)
            )
