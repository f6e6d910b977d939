"""A selection index: a weighted sum of one effect's breeding values.

To the engines it is one more row of the term's `outputs`, so its error variance comes from each
animal's full error covariance, however they find that. The weights for desired gains are known only
after the fit. Such an index asks for the sum of each pair of its components instead, since the
variances of those sums give all their covariances.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.config.merit import IndexSettings, SomeAnimals
from genevalcli.engines.fit import Estimates
from genevalcli.errors import Key, SettingError, counted
from genevalcli.merit.chosen import Chosen, choose
from genevalcli.merit.components import components, named
from genevalcli.model.births import years_of
from genevalcli.model.building import Description
from genevalcli.model.form import Model, RandomTerm

# Breeding values vary independently where their correlations' eigenvalues are above this.
INDEPENDENT = 1e-8
# The share by which a response may miss the desired gains without a warning.
MISSED = 1e-3


@dataclass(frozen=True)
class Index:
    name: str
    effect: int
    parts: Longs  # the outputs that it is made of
    asked: Floats  # their weights, or their desired gains
    candidates: Chosen
    cohorts: Longs  # by candidate: a number for its year of birth
    rows: Floats2  # what it adds to the term's outputs
    # With desired gains: the parts from the uncorrelated components whose pairs `rows` sums.
    mixing: Floats2 | None

    def on(self, term: RandomTerm) -> "Index":
        """For the same outputs, once their rows have changed."""
        rows, mixing = _rows(term, self.parts, self.asked, self.mixing is not None)
        return replace(self, rows=rows, mixing=mixing)

    def covariances(self, values: Floats2) -> Floats2:
        """Among the candidates' breeding values, within years of birth. `values` is by animal."""
        own, sizes = values[self.candidates.rows], np.bincount(self.cohorts)
        for column in own.T:
            column -= (np.bincount(self.cohorts, column) / sizes)[self.cohorts]
        return own.T @ own / max(len(own) - len(sizes), 1)

    def weights(self, covariances: Floats2) -> Floats:
        """With desired gains, the parts' regressions on the index are those gains."""
        if self.mixing is None:
            return self.asked
        own = covariances[np.ix_(self.parts, self.parts)]
        sds = np.sqrt(np.diag(own))
        units = np.where(sds > 0, sds, np.inf)
        inverse = np.linalg.pinv(own / np.outer(units, units), INDEPENDENT, hermitian=True)
        weights = inverse @ (self.asked / units) / units
        return weights / (weights @ self.asked or np.inf)

    def misses(self, covariances: Floats2, weights: Floats) -> bool:
        """Whether the desired gains lie outside the directions in which the candidates vary."""
        own = covariances[np.ix_(self.parts, self.parts)]
        allowed = MISSED * np.sqrt(np.diag(own) * (weights @ own @ weights))
        gaps = own @ weights - self.asked * (weights @ own @ weights)
        return self.mixing is not None and bool((abs(gaps) > allowed).any() or not weights.any())

    def error_variances(self, weights: Floats, of_rows: Floats2) -> Floats:
        """From those of `rows`, by level."""
        if self.mixing is None:
            return of_rows[:, 0]
        loads = weights @ self.mixing
        i, j = np.tril_indices(len(loads))
        # A row with i = j is twice its component, and the others hold two variances too many.
        shares = np.where(i == j, loads[i] * (2 * loads[i] - loads.sum()) / 4, loads[i] * loads[j])
        return of_rows @ shares

    def estimates(self, weights: Floats, every: Estimates, first: int) -> Estimates:
        """`first` is the place of its rows among the outputs."""
        errors = every.error_variances
        if errors is not None:
            errors = self.error_variances(weights, errors[:, first : first + len(self.rows)])
        return Estimates(every.values[:, self.parts] @ weights, errors)


def planned_index(
    settings: IndexSettings, key: Key, model: Model, description: Description, folder: Path
) -> Index:
    if (settings.weights is None) == (settings.gains is None):
        raise SettingError(key, "an index needs either `weights` or `gains`.")
    asked = settings.weights or settings.gains or {}
    place, known = (*key, "weights" if settings.weights else "gains"), components(description)
    names = [named(name, list(known), (*place, name)) for name in asked]
    effects, parts = np.array([known[name] for name in names]).T
    if len(set(names)) < len(names):
        raise SettingError(place, "a component stands here twice, in two spellings. Remove one.")
    if len(set(effects)) > 1:
        raise SettingError(
            place,
            "these belong to different effects, whose errors' covariances are not computed. Make "
            "an index for each effect, or fit them as one with `maternal` or `columns`.",
        )
    if not any(asked.values()):
        raise SettingError(place, f"all the {place[-1]} are 0. Give at least one other number.")

    term, effect = model.random[effects[0]], description.effects[effects[0]]
    among = settings.candidates or SomeAnimals()
    candidates = choose(among, (*key, "candidates"), effect, description, folder)
    years = years_of(effect.levels.labels, description)
    cohorts = np.zeros(len(candidates.rows), np.int64)
    if years is not None:
        cohorts = np.unique(years[candidates.rows], return_inverse=True)[1]

    numbers, outputs = np.array(list(asked.values())), term.outputs[parts]
    if settings.gains:
        if len(cohorts) - cohorts.max() <= len(parts):
            raise SettingError(
                place,
                f"{counted(len(cohorts), 'candidate')} cannot show how these vary within a year. "
                "Choose more under `candidates`, or give `weights`.",
            )
        lengths = np.linalg.norm(outputs, axis=1, keepdims=True)
        if np.linalg.matrix_rank(outputs / lengths, 1e-8) < len(parts):
            raise SettingError(
                place, "one of these follows from the others, so it has no gain of its own to set."
            )
    return Index(
        settings.name,
        int(effects[0]),
        parts,
        numbers,
        candidates,
        cohorts,
        *_rows(term, parts, numbers, bool(settings.gains)),
    )


def _rows(
    term: RandomTerm, parts: Longs, asked: Floats, gains: bool
) -> tuple[Floats2, Floats2 | None]:
    """An index's `rows` and `mixing`."""
    outputs = term.outputs[parts]
    if not gains:
        return asked[None] @ outputs, None
    # Sums of the parts themselves would lose the digits of a difference between similar ones.
    lengths = np.linalg.norm(outputs, axis=1, keepdims=True)
    root = term.covariance.root(term.covariance.start)
    left, sizes, _ = np.linalg.svd(outputs / lengths @ root, full_matrices=False)
    uncorrelated = (left / sizes).T @ (outputs / lengths)
    return sum(uncorrelated[side] for side in np.tril_indices(len(parts))), lengths * left * sizes
