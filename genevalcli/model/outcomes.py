"""Traits that are not plainly Gaussian, as outcomes of a latent variable that is."""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.errors import InputError, listing
from genevalcli.model.form import Categories, Counts, Limits, Outcome, RandomTerm
from genevalcli.model.records import Records
from genevalcli.model.separation import Bounds


def discrete_outcomes(records: Records, offsets: Floats2) -> tuple[list[Outcome], Floats2]:
    """The categorical and count traits, and the response with a start for their latent values.

    `offsets` are the known parts of the latent values, which the response is without.
    """
    outcomes: list[Outcome] = []
    latent = records.response.copy()
    for trait, settings in enumerate(records.traits.settings):
        values, seen = records.response[:, trait], records.observed[:, trait]
        if settings.categorical:
            codes = np.where(seen, values, -1).astype(np.int64)
            thresholds, centres = _marginal_fit(np.bincount(codes[seen]), settings.link)
            offset = offsets[:, trait] * seen
            outcomes.append(
                Categories(trait, codes, len(centres), thresholds, settings.link, offset)
            )
            latent[seen, trait] = centres[codes[seen]]
        elif settings.type == "count":
            offset = _log_exposure(records, trait)
            outcomes.append(Counts(trait, np.nan_to_num(values), offset + offsets[:, trait] * seen))
            latent[:, trait] = np.log(values + 0.5) - offset
    latent -= offsets
    return outcomes, latent


def censored_outcomes(
    records: Records, origins: Floats2, scales: Floats, weights: Floats2 | None
) -> list[Outcome]:
    """A trait of which no record is censored is plainly Gaussian, and is left out."""
    outcomes: list[Outcome] = []
    for trait, limits in records.limits.items():
        seen = records.observed[:, trait]
        if np.array_equal(*limits[:, seen]):
            continue
        roots = 1.0 if weights is None else np.sqrt(weights[:, trait])
        internal = (limits - origins[:, trait]) / scales[trait] * roots
        outcomes.append(Limits(trait, *np.where(seen, internal, [[-np.inf], [np.inf]])))
    return outcomes


def with_merit(outcome: Outcome, term: RandomTerm) -> Outcome:
    """An animal's own effect is that of the term's first slot."""
    if not isinstance(outcome, Categories):
        return outcome
    rows = outcome.codes >= 0
    values = np.zeros((term.width, rows.sum()))
    for one in term.columns:
        if (one.slot, one.trait) == (0, outcome.trait):
            values[one.component] = 1 if one.values is None else one.values[rows]
    reached = values.any(axis=0)
    return (
        replace(outcome, merit_weights=values[:, reached].mean(axis=1))
        if reached.any()
        else outcome
    )


def refuse_uninformative(records: Records) -> None:
    """Stop on a trait whose mean, or one of whose thresholds, the records leave open."""
    for trait, name in enumerate(records.traits.names):
        bounds = Bounds.of(records, trait)
        if bounds and not (bounds.below.any() and bounds.above.any()):
            value = bounds.highest if bounds.below.any() else bounds.lowest
            raise InputError(
                f"{records.table.name}: every record of '{name}' is {value}, so there is nothing "
                "to evaluate. Check the column."
            )
        categories = enumerate(records.traits.categories.get(trait, ()))
        if empty := [f"'{one}'" for at, one in categories if at not in records.response[:, trait]]:
            raise InputError(
                f"{records.table.name} leaves no record of '{name}' in the category "
                f"{listing(empty)}, so its threshold cannot be placed. Take it out of "
                "`categories`, or merge it with a neighbour in `data.derive`."
            )


def _marginal_fit(tally: Longs, link: str) -> tuple[Floats, Floats]:
    """The thresholds and each category's median liability, if nothing but a mean mattered."""
    from scipy.special import logit, ndtri

    quantile = ndtri if link == "probit" else logit
    below = np.cumsum(tally) / tally.sum()
    thresholds = quantile(below[:-1])
    return thresholds - thresholds[0], quantile(below - tally / tally.sum() / 2) - thresholds[0]


def _log_exposure(records: Records, trait: int) -> Floats:
    column, seen = records.traits.settings[trait].exposure, records.observed[:, trait]
    if not column:
        return np.zeros(len(seen))
    exposure = records.table.numbers(column)
    records.table.refuse(
        seen & (exposure <= 0),
        column,
        "is not a possible exposure",
        "The expected count is proportional to it, so it must be above 0. Correct it, or leave "
        "the row out with `data.keep`.",
    )
    return np.log(np.where(seen, exposure, 1.0))
