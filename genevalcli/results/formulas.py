"""Variance components and the genetic parameters that are functions of them.

Every definition takes matrices with any leading axes, so one serves point estimates, posterior
draws and the derivatives behind standard errors.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.random import Part, RandomEffectOf
from genevalcli.results.timeline import Timeline

VARIANCE = "variance"
PHENOTYPIC = "phenotypic"

Times = tuple[float, float] | None


@dataclass(frozen=True)
class Quantity:
    parameter: str
    effect: str | None
    first: str | None
    second: str | None
    value: np.ndarray
    # It is at a bound if all these are: matrix, row and column.
    entries: list[tuple[int, int, int]] = field(default_factory=list)
    times: Times = None
    error: float | None = None  # its standard error, if that does not follow from the variances'

    def is_a(self, *parameters: str) -> bool:
        """The user's own functions, which have no effect, may have any name."""
        return self.effect is not None and self.parameter in parameters

    @property
    def name(self) -> str:
        traits = dict.fromkeys((self.first, self.second))
        times = [f"{time:g}" for time in self.times or ()]
        return ":".join(filter(None, [self.parameter, self.effect, *traits, *times]))


def heritability_formulas(model: Model, description: Description) -> dict[str, str]:
    counted = []
    for one in description.effects:
        own = [_times(np.sum(np.square(one.weights)), one.name)]
        own += [f"{one.name}_maternal"] * bool(one.settings.maternal)
        own += [f"cov({one.name}, {one.name}_maternal)"] * bool(
            one.settings.maternal and _kinship(one)
        )
        counted += own * one.settings.in_phenotypic_variance
    shares = {
        one.name: _times(one.genetic_multiple, one.name) for one in description.effects if one.role
    }
    if model.major_gene:
        polygenes = model.random[model.major_gene.term].name
        shares[f"{polygenes}+major_gene"] = f"({polygenes} + additive_variance)"
        counted.append("major_gene")
    total = " + ".join([*counted, description.residual.name])
    return {name: f"{share} / ({total})" for name, share in shares.items()}


def _times(multiple: float, name: str) -> str:
    return name if multiple == 1 else f"{multiple:g} * {name}"


def _kinship(effect: RandomEffectOf) -> float:
    """The relationship between a record's direct level and its maternal one."""
    return 0.5 if effect.genetic and effect.role == "animal" else 0.0


@dataclass(frozen=True)
class Formulas:
    """The definitions, for matrices in internal units. Without times, a curve is averaged."""

    model: Model
    description: Description
    internal: list[np.ndarray]
    timeline: Timeline | None
    dfs: Mapping[int, np.ndarray]  # by matrix, where they are estimated
    serial: np.ndarray | None = None  # the values of `Residual.serial`, unless they are its start
    of_gene: np.ndarray | float = 0.0  # the variance of a major gene

    @cached_property
    def values(self) -> list[np.ndarray]:
        pairs = zip(self.model.covariances, self.internal, strict=True)
        return [one.in_user_units(matrix) for one, matrix in pairs]

    def components(self) -> Iterator[Quantity]:
        # The fixed effects' own priors are no variance components, unless they are estimated.
        priors = [
            one.stands_for_fixed and not one.covariance.estimated for one in self.model.random
        ]
        for index, one in enumerate(self.model.covariances):
            if any(priors[index : index + 1]):
                continue
            for i, j in combinations_with_replacement(np.flatnonzero(np.diag(one.informed)), 2):
                names = one.effect, one.components[i], one.components[j]
                yield Quantity(VARIANCE, *names, self.values[index][..., i, j], [(index, i, j)])

    def variance(self, index: int) -> np.ndarray:
        """A matrix in the user's units, as a variance even if it is a Student-t scale."""
        return self.values[index] * np.asarray(self._inflation(index))[..., None, None]

    def phenotypic_matrix(self) -> np.ndarray:
        """With the first class of the residual."""
        traits = range(len(self.description.traits))
        cells = [[self._phenotypic(i, j, 0, None) for j in traits] for i in traits]
        return np.moveaxis(np.array(cells), (0, 1), (-2, -1))

    def ratios(self, time: float | None) -> list[Quantity]:
        found = [
            one
            for trait in range(len(self.description.traits))
            for residual, suffix in self._residual_classes(trait, time)
            for one in self._ratios_of(
                trait, residual, suffix, None if time is None else (time, time)
            )
        ]
        kinds = [
            "heritability",
            "observed_heritability",
            "total_heritability",
            "repeatability",
            "variance_ratio",
            "phenotypic_variance",
        ]
        return sorted(found, key=lambda one: kinds.index(one.parameter))

    def correlations(self) -> Iterator[Quantity]:
        for index, (one, matrix) in enumerate(
            zip(self.model.covariances, self.values, strict=True)
        ):
            if any(term.stands_for_fixed for term in self.model.random[index : index + 1]):
                continue
            for i, j in combinations(range(len(one.components)), 2):
                if one.informed[i, j] or (not one.estimated and one.start[i, j]):
                    value = correlation(matrix[..., i, j], matrix[..., i, i], matrix[..., j, j])
                    yield Quantity(
                        "correlation",
                        one.effect,
                        one.components[i],
                        one.components[j],
                        value,
                        [(index, i, j)],
                    )
        traits = self.description.traits
        for i, j in combinations(range(len(traits)), 2):
            both = [one for one in self._residual_classes(i) if one in self._residual_classes(j)]
            for residual, suffix in both:
                value = correlation(
                    *(self._phenotypic(a, b, residual, None) for a, b in ((i, j), (i, i), (j, j)))
                )
                yield Quantity("correlation", PHENOTYPIC + suffix, traits[i], traits[j], value)

    def along_curves(self) -> Iterator[Quantity]:
        assert self.timeline
        points = self.timeline.points.tolist()
        for time in points:
            yield from self.ratios(time)
        for index, effect in enumerate(self.description.effects):
            if not self._follows_timeline(effect):
                continue
            cells = [(part, time) for part in effect.parts for time in points]
            variances = [self._between(index, part, part, (time, time)) for part, time in cells]
            for (part, time), value in zip(cells, variances, strict=True):
                yield Quantity(
                    VARIANCE, effect.name, part.name, part.name, value, times=(time, time)
                )
            # Between times within a trait, and between traits at one time.
            for i, j in combinations(range(len(cells)), 2):
                (this, first), (that, second) = cells[i], cells[j]
                if this == that or first == second:
                    value = correlation(
                        self._between(index, this, that, (first, second)),
                        variances[i],
                        variances[j],
                    )
                    yield Quantity(
                        "correlation",
                        effect.name,
                        this.name,
                        that.name,
                        value,
                        times=(first, second),
                    )

    def _ratios_of(
        self, trait: int, residual: int, suffix: str, times: Times
    ) -> Iterator[Quantity]:
        effects, name = self.description.effects, self.description.traits[trait]
        total = self._phenotypic(trait, trait, residual, times)

        def ratio(
            parameter: str, effect: str, of: str, value: np.ndarray, parts: list[tuple[int, Part]]
        ) -> Quantity:
            entries = [
                (index, at, at)
                for index, part in parts
                for at in range(part.components.start, part.components.stop)
            ]
            return Quantity(parameter, effect + suffix, of, of, value / total, entries, times)

        own = [
            (index, part)
            for index, one in enumerate(effects)
            for part in one.parts
            if part.trait == trait and not self.model.random[index].stands_for_fixed
        ]
        for index, part in own:
            effect, variance = effects[index], self._between(index, part, part, times)
            yield ratio("variance_ratio", effect.name, part.name, variance, [(index, part)])
            if effect.role == "animal" or (effect.role and not part.maternal):
                genetic = (1 if part.maternal else effect.genetic_multiple) * variance
                yield ratio("heritability", effect.name, part.name, genetic, [(index, part)])
                if (share := self._observed_share(trait, total)) is not None:
                    seen = share * genetic
                    yield ratio(
                        "observed_heritability", effect.name, part.name, seen, [(index, part)]
                    )
            pair = [one for one in own if one[0] == index]
            if effect.role == "animal" and part.maternal and len(pair) == 2:
                direct = pair[0][1]
                value = (
                    self._between(index, direct, direct, times)
                    + 1.5 * self._between(index, direct, part, times)
                    + variance / 2
                )
                yield ratio("total_heritability", effect.name, name, value, pair)

        lasting = [
            (index, part)
            for index, part in own
            if effects[index].individual and effects[index].settings.in_phenotypic_variance
        ]
        if any(
            effects[index].most_records[part.name] > 1
            for index, part in lasting
            if not part.maternal
        ):
            indices = list(dict.fromkeys(index for index, _ in lasting))
            value = sum(self._contribution(index, trait, trait, times) for index in indices)
            value = value + self.of_gene
            yield ratio(
                "repeatability",
                "+".join(effects[index].name for index in indices),
                name,
                value,
                lasting,
            )
        yield Quantity("phenotypic_variance", PHENOTYPIC + suffix, name, name, total, times=times)

    def _observed_share(self, trait: int, total: np.ndarray) -> np.ndarray | float | None:
        """Heritability on the observed scale over that on the latent one, at the records' mean.

        Categories are scored 0, 1, 2 and so on. `total` is the latent variance.
        """
        records = self.description.records
        settings = records.traits.settings[trait]
        if not (settings.categorical or settings.type == "count"):
            return None
        values = records.response[records.observed[:, trait], trait]
        if not settings.categorical:
            return total / (np.expm1(total) + 1 / values.mean())
        from scipy.special import ndtri

        cuts = ndtri(np.cumsum(np.bincount(values.astype(np.int64)))[:-1] / len(values))
        return np.exp(-(cuts**2) / 2).sum() ** 2 / (2 * np.pi) / values.var()

    def _inflation(self, index: int) -> np.ndarray | float:
        return self.model.covariances[index].inflation(self.dfs.get(index))

    def _residual_ratio(self, times: Times) -> np.ndarray | float:
        """Of the residual's variance at a time, or on average, to its matrix."""
        serial = self.model.residual.serial
        if not (serial and serial.trend):
            return 1.0
        values = serial.start if self.serial is None else self.serial
        return serial.variance_ratio(values, self._trend_at.get(times[0]) if times else None)

    @cached_property
    def _trend_at(self) -> dict[float, float]:
        trend = self.model.residual.serial and self.model.residual.serial.trend
        return self.timeline.following(trend.column, trend.times) if trend and self.timeline else {}

    def _residual_classes(self, trait: int, time: float | None = None) -> list[tuple[int, str]]:
        """The classes with records of a trait, and the ending that marks each in a name."""
        covariances = self.model.residual.covariances
        chosen = [index for index, one in enumerate(covariances) if one.informed[trait, trait]]
        if time is not None and self.timeline:
            chosen = self.timeline.classes[trait, time]
            if len(chosen) == 1:
                return [(chosen[0], "")]
        return [(index, "".join(covariances[index].effect.partition("[")[1:])) for index in chosen]

    def _follows_timeline(self, effect: RandomEffectOf) -> bool:
        curve = effect.settings.curve
        return bool(curve and self.timeline and curve.column == self.timeline.column)

    def _between(self, index: int, this: Part, that: Part, times: Times) -> np.ndarray:
        """The covariance of two parts of one level."""
        effect = self.description.effects[index]
        moments = (effect.moments[this.trait] + effect.moments[that.trait]) / 2
        if times and effect.curve and self._follows_timeline(effect):
            moments = np.outer(*effect.curve(np.array(times)) @ effect.standard)
        # The user's own functions can be nearly collinear, so this stays with the standard ones.
        basis = self.model.covariances[index].basis
        units = (
            np.diag(basis)[[this.components.start, that.components.start]] / effect.standard[0, 0]
        )
        own = self.internal[index][..., this.components, that.components]
        return units.prod() * np.sum(own * moments, axis=(-2, -1)) * self._inflation(index)

    def _contribution(self, index: int, first: int, second: int, times: Times) -> np.ndarray:
        """What an effect adds to the covariance of two traits on one record."""
        effect = self.description.effects[index]
        multiples = [np.sum(np.square(effect.weights)), _kinship(effect), 1.0]
        return sum(
            multiples[this.maternal + that.maternal] * self._between(index, this, that, times)
            for this, that in product(effect.parts, repeat=2)
            if (this.trait, that.trait) == (first, second)
        )

    def _phenotypic(self, first: int, second: int, residual: int, times: Times) -> np.ndarray:
        effects = self.description.effects
        at = len(effects) + residual
        own = self.values[at][..., first, second] * self._residual_ratio(times)
        return (
            self.of_gene
            + own * self._inflation(at)
            + sum(
                self._contribution(index, first, second, times)
                for index, effect in enumerate(effects)
                if effect.settings.in_phenotypic_variance
            )
        )


def correlation(covariance: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.clip(covariance / np.sqrt(first) / np.sqrt(second), -1, 1)
