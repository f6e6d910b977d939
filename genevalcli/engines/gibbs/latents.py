"""Traits that are seen only through categories, limits or counts.

Each cell has a latent value, which is normal about a `centre` with a `spread`, given the effects
and the record's other traits.
"""

import numpy as np

from genevalcli.compiled import Floats, Longs
from genevalcli.engines.gibbs import truncated
from genevalcli.engines.gibbs.truncated import LOG_ROOT_TWO_PI
from genevalcli.engines.modes.cells import count_mode, counted
from genevalcli.model.form import Categories, Counts, Limits, Model

THRESHOLD_STEPS = 2


class Bounded:
    """Latent values that are known to lie between limits."""

    def __init__(self, trait: int, rows: Longs, lower: Floats, upper: Floats) -> None:
        self.trait, self.rows, self._limits = trait, rows, (lower, upper)

    def limits(self, thresholds: Floats) -> tuple[Floats, Floats]:
        return self._limits

    def _intervals(
        self, centre: Floats, spread: Floats, thresholds: Floats
    ) -> tuple[Floats, Floats]:
        lower, upper = self.limits(thresholds)
        return (lower - centre) / spread, (upper - centre) / spread

    def log_chances(self, centre: Floats, spread: Floats, thresholds: Floats) -> Floats:
        """Of what was seen, with the latent values integrated out."""
        return truncated.log_masses(*self._intervals(centre, spread, thresholds))

    def draw(
        self,
        values: Floats,
        centre: Floats,
        spread: Floats,
        thresholds: Floats,
        generator: np.random.Generator,
    ) -> Floats:
        intervals = self._intervals(centre, spread, thresholds)
        return centre + spread * truncated.draw_between(*intervals, generator)

    def positions(
        self, values: Floats, centre: Floats, spread: Floats, thresholds: Floats
    ) -> Floats:
        """Where the values lie in their distributions, in terms that do not depend on those."""
        lower, upper = self._intervals(centre, spread, thresholds)
        masses = truncated.log_masses(lower, upper)
        return truncated.shares_below((values - centre) / spread, lower, masses)

    def placed(
        self, positions: Floats, centre: Floats, spread: Floats, thresholds: Floats
    ) -> tuple[Floats, Floats]:
        """The values at given positions, and the log densities of those with what was seen."""
        lower, upper = self._intervals(centre, spread, thresholds)
        masses = truncated.log_masses(lower, upper)
        return centre + spread * truncated.quantiles(positions, lower, upper, masses), masses

    def tilted(
        self, centre: Floats, spread: Floats, thresholds: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The log chance of what was seen, and the values' mean and variance given it."""
        lower, upper = self._intervals(centre, spread, thresholds)
        masses = truncated.log_masses(lower, upper)
        mean, variance = truncated.moments(lower, upper, masses)
        return masses, centre + spread * mean, spread**2 * variance


class Categorical(Bounded):
    """Liabilities, whose limits are the thresholds about each record's category."""

    def __init__(self, outcome: Categories) -> None:
        self.trait, self.rows = outcome.trait, np.flatnonzero(outcome.codes >= 0)
        self._codes, self.gaps = outcome.codes[self.rows], outcome.count - 2
        self._offset = outcome.offset[self.rows]
        # The records between two thresholds are about the information on the log of their gap.
        self.information = np.bincount(self._codes, minlength=outcome.count)[1:-1] + 1.0

    def limits(self, thresholds: Floats) -> tuple[Floats, Floats]:
        edges = np.concatenate([[-np.inf], thresholds[: self.gaps + 1], [np.inf]])
        return edges[self._codes] - self._offset, edges[1:][self._codes] - self._offset

    def move_thresholds(
        self, centre: Floats, spread: Floats, thresholds: Floats, generator: np.random.Generator
    ) -> None:
        """Metropolis steps on the log gaps, with the liabilities integrated out (Cowles 1996)."""
        current = self.log_chances(centre, spread, thresholds).sum()
        for _ in range(THRESHOLD_STEPS):
            steps = 2 * generator.standard_normal(self.gaps) / np.sqrt(self.gaps * self.information)
            proposed = np.append(0, np.cumsum(np.diff(thresholds[: self.gaps + 1]) * np.exp(steps)))
            chance = self.log_chances(centre, spread, proposed).sum()
            if np.log(generator.random()) < chance - current + steps.sum():
                thresholds[: self.gaps + 1], current = proposed, chance


class Counted:
    """Log rates. Its methods are those of `Bounded`, and a position is in SDs from the mode."""

    def __init__(self, outcome: Counts, rows: Longs) -> None:
        from scipy.special import gammaln

        self.trait, self.rows = outcome.trait, rows
        self._counts, self._offset = outcome.counts[rows], outcome.offset[rows]
        self._constant = self._counts * self._offset - gammaln(self._counts + 1) - LOG_ROOT_TWO_PI

    def _peak(self, centre: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The mode, and the SD that its curvature gives."""
        _, mode, width = count_mode(self._counts, centre + self._offset, spread**2)
        return centre + spread * mode, spread * width

    def _log_density(self, values: np.ndarray, centre: Floats, spread: Floats) -> np.ndarray:
        rates = np.exp(np.minimum(values + self._offset, 300))
        normal = -(((values - centre) / spread) ** 2) / 2 - np.log(spread)
        return normal + self._counts * values - rates + self._constant

    def log_chances(self, centre: Floats, spread: Floats, thresholds: Floats) -> Floats:
        return self.tilted(centre, spread, thresholds)[0]

    def draw(
        self,
        values: Floats,
        centre: Floats,
        spread: Floats,
        thresholds: Floats,
        generator: np.random.Generator,
    ) -> Floats:
        """A Metropolis step, from a logistic distribution whose tails cover the target's."""
        mode, width = self._peak(centre, spread)
        both = np.array([values, generator.logistic(mode, 0.6 * width)])
        distances = np.abs(both - mode) / (0.6 * width)
        odds = self._log_density(both, centre, spread)
        odds += distances + 2 * np.log1p(np.exp(-distances))
        return np.where(generator.standard_exponential(len(mode)) > odds[0] - odds[1], *both[::-1])

    def positions(
        self, values: Floats, centre: Floats, spread: Floats, thresholds: Floats
    ) -> Floats:
        mode, width = self._peak(centre, spread)
        return (values - mode) / width

    def placed(
        self, positions: Floats, centre: Floats, spread: Floats, thresholds: Floats
    ) -> tuple[Floats, Floats]:
        mode, width = self._peak(centre, spread)
        values = mode + width * positions
        return values, self._log_density(values, centre, spread) + np.log(width)

    def tilted(
        self, centre: Floats, spread: Floats, thresholds: Floats
    ) -> tuple[Floats, Floats, Floats]:
        variance = spread**2
        own = counted(self._counts, centre + self._offset, variance)
        return own.value, centre + variance * own.slope, variance * (1 - variance * own.weight)


Latent = Bounded | Counted


def latent_traits(model: Model) -> list[Latent]:
    """Those with limits come first, since their values can be drawn afresh and exactly."""
    latents: list[Latent] = []
    for outcome in model.outcomes:
        seen = model.observed[:, outcome.trait]
        if isinstance(outcome, Categories):
            latents.append(Categorical(outcome))
        elif isinstance(outcome, Limits):
            rows = np.flatnonzero(seen & (outcome.lower < outcome.upper))
            latents.append(Bounded(outcome.trait, rows, outcome.lower[rows], outcome.upper[rows]))
        else:
            latents.append(Counted(outcome, np.flatnonzero(seen)))
    return sorted(
        (one for one in latents if len(one.rows)), key=lambda one: isinstance(one, Counted)
    )


def starting_thresholds(model: Model) -> np.ndarray:
    """By trait, padded with zeros."""
    categorical = [one for one in model.outcomes if isinstance(one, Categories)]
    widest = max((one.count - 1 for one in categorical), default=0)
    thresholds = np.zeros((model.response.shape[1], widest))
    for one in categorical:
        thresholds[one.trait, : one.count - 1] = one.thresholds
    return thresholds


def by_categorical_trait(model: Model, thresholds: np.ndarray) -> dict[int, np.ndarray]:
    """Without their padding, and with any leading axes."""
    categorical = [one for one in model.outcomes if isinstance(one, Categories)]
    return {one.trait: thresholds[..., one.trait, : one.count - 1] for one in categorical}
