"""The tables of the posterior. None follows a locus by its label, which means nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.chains.diagnostics import statistics, summarise
from genevalcli.chains.odds import Factor, counted_factor, error_of_mean
from genevalcli.compiled import Floats, Longs
from genevalcli.io.output import with_gaps
from genevalcli.qtl.bayes.draws import Draws
from genevalcli.qtl.bayes.traits import number_prior
from genevalcli.results.qtl_posterior_summary import sample_name
from genevalcli.results.variance_tables import samples_table

# With fewer draws than this, a chromosome has no intervals and a bin no effect.
FEWEST_FOR_INTERVALS, FEWEST_FOR_MEANS = 40, 10

Columns = dict[str, Any]


def posterior_tables(traits: Sequence[Draws], iterations: Longs, ess: float) -> dict[str, pa.Table]:
    """`ess` is the smallest effective size of the run."""
    by_trait = [
        {
            "qtl_parameters": _parameters(draws),
            "qtl_chromosomes": _chromosomes(draws, ess),
            "qtl_intensity": _intensity(draws),
            "qtl_draws": _loci(draws, iterations),
        }
        | ({} if draws.trait.single else {"qtl_number": _number(draws, ess)})
        for draws in traits
    ]
    tables = {
        name: pa.concat_tables(
            _table(draws.trait.name, own[name]) for draws, own in zip(traits, by_trait, strict=True)
        )
        for name in by_trait[0]
    }
    samples = {
        sample_name(*key, draws.trait.name): values
        for draws in traits
        for key, values in draws.quantities().items()
    }
    return tables | {
        "samples": samples_table(list(samples), np.array(list(samples.values())), iterations)
    }


def _table(trait: str, columns: Columns) -> pa.Table:
    """Lists are text."""
    arrays = {
        name: pa.array(one, pa.string())
        if isinstance(one, list)
        else with_gaps(one) if one.dtype == float else one
        for name, one in columns.items()
    }  # fmt: skip
    table = pa.table(arrays)
    return table.add_column(0, "trait", pa.repeat(trait, len(table)))


def _parameters(draws: Draws) -> Columns:
    found = draws.quantities()
    parameters, chromosomes = map(list, zip(*found, strict=True))
    numbers = summarise(np.array(list(found.values())))
    return {"parameter": parameters, "chromosome": chromosomes} | numbers


def _factors(factors: Sequence[Factor]) -> Columns:
    values, errors, bounds = zip(*factors, strict=True)
    return {
        "bayes_factor": np.array(values),
        "bayes_factor_mcse": np.array(errors),
        "bayes_factor_bound": list(bounds),
    }


def _number(draws: Draws, ess: float) -> Columns:
    prior = number_prior(draws.trait.target)
    at = [draws.count == number for number in range(len(prior))]
    expected = draws.trait.target.expected
    factors = [counted_factor(at[m], at[m - 1], expected / m, ess) for m in range(1, len(prior))]
    return {
        "loci": np.arange(len(prior)),
        "prior": prior,
        "posterior": np.array([one.mean() for one in at]),
        "mcse": np.array([error_of_mean(one) for one in at]),
    } | _factors([Factor(), *factors])


def _chromosomes(draws: Draws, ess: float) -> Columns:
    layout, holds, numbers = (
        draws.layout,
        draws.by_chromosome() > 0,
        number_prior(draws.trait.target),
    )
    shares = np.diff(layout.starts) / layout.starts[-1]
    without = (1 - shares[:, None]) ** np.arange(len(numbers)) @ numbers
    with np.errstate(divide="ignore"):
        odds = (1 - without) / without
    columns = {
        "chromosome": list(layout.names),
        "prior": 1 - without,
        "probability": holds.mean(axis=(1, 2)),
        "mcse": np.array([error_of_mean(one) for one in holds]),
    } | _factors(
        [counted_factor(one, ~one, own, ess) for one, own in zip(holds, odds, strict=True)]
    )
    on_map = layout.on_map(draws.position, draws.chromosome)
    given = {"position": [on_map[draws.chromosome == at] for at in range(len(holds))]}
    for name, effects in zip(draws.trait.effects, draws.effects.T, strict=True):
        given[name] = [
            sums[own] for sums, own in zip(draws.by_chromosome(effects), holds, strict=True)
        ]
    for name, values in given.items():
        numbers = np.array([_median_and_interval(one) for one in values]).T
        columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), numbers, strict=True))
    return columns


def _median_and_interval(values: Floats) -> list[float]:
    if len(values) < FEWEST_FOR_INTERVALS:
        return [np.nan] * 3
    return [np.median(values), *statistics().hdi(values, 0.95)]


def _intensity(draws: Draws) -> Columns:
    layout, edges = draws.layout, draws.layout.bins
    chromosomes = layout.chromosome_at(edges[:-1])
    bins = np.searchsorted(edges, draws.position, "right") - 1
    visits = np.bincount(bins, minlength=len(chromosomes))
    prior = number_prior(draws.trait.target)
    columns = {
        "chromosome": [layout.names[at] for at in chromosomes],
        "start": layout.on_map(edges[:-1], chromosomes).round(8),
        "end": layout.on_map(edges[1:], chromosomes).round(8),
        "prior": np.full(len(visits), prior @ np.arange(len(prior)) / edges[-1]),
        "intensity": visits / draws.count.size / np.diff(edges),
    }
    enough = np.where(visits >= FEWEST_FOR_MEANS, visits, np.nan)
    for name, effects in zip(draws.trait.effects, draws.effects.T, strict=True):
        columns[name] = means = np.bincount(bins, effects, len(visits)) / enough
        squares = np.bincount(bins, (effects - means[bins]) ** 2, len(visits))
        columns[f"{name}_se"] = np.sqrt(squares / (enough - 1))
    return columns


def _loci(draws: Draws, iterations: Longs) -> Columns:
    chain, draw = np.divmod(draws.draw, len(iterations))
    return {
        "chain": chain + 1,
        "iteration": iterations[draw],
        "chromosome": [draws.layout.names[at] for at in draws.chromosome],
        "position": draws.layout.on_map(draws.position, draws.chromosome),
    } | dict(zip(draws.trait.effects, draws.effects.T, strict=True))
