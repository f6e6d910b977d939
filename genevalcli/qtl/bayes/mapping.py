"""The posterior of a cross's loci, from its settings to its tables."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.chains.chain import Parameters, Stretch
from genevalcli.chains.odds import counted_factor
from genevalcli.chains.pool import Pool
from genevalcli.chains.running import Course, deadline_of, first_stretch, run_chains
from genevalcli.checkpoints import Checkpoints
from genevalcli.compiled import Floats3
from genevalcli.config.schema import Config
from genevalcli.engines.costs import Cost
from genevalcli.machine import require_memory
from genevalcli.qtl.bayes.draws import Draws
from genevalcli.qtl.bayes.evidence import against_none
from genevalcli.qtl.bayes.layout import Layout
from genevalcli.qtl.bayes.moves import JUMPS, LEAPS, MOVES
from genevalcli.qtl.bayes.pilot import piloted_scores
from genevalcli.qtl.bayes.tables import posterior_tables
from genevalcli.qtl.bayes.traits import Trait, number_prior, priors_of
from genevalcli.qtl.bayes.walker import LociWalker
from genevalcli.qtl.cross import Cross, CrossTrait
from genevalcli.results.qtl_posterior_summary import sample_name

BURN_IN, THIN, ROUNDS_PER_EFFECTIVE = 200, 4, 12
# A move takes about this long for each record and genotype, and a step of a chain this long in all.
SECONDS_PER_CHANCE, SECONDS_PER_STEP = 2.5e-8, 0.1
# With more of the posterior than this at `most_loci`, the limit shapes the results.
AT_THE_LIMIT = 0.01
FEWEST_EFFECTIVE_POINTS = 100
DRAW_COPIES = 4  # in the chains, the pool, the diagnostics and the tables
SMALLER = "Map fewer traits at a time, thin the markers, or raise `gibbs.thin`."


@dataclass(frozen=True)
class Posterior:
    tables: dict[str, pa.Table]
    converged: bool
    record: dict[str, Any]
    warnings: list[str]


class BayesianMapping:
    """It is cheap to make, and is pickled for other ranks."""

    def __init__(self, cross: Cross, config: Config) -> None:
        assert config.qtl and config.qtl.posterior
        self._layout, self._settings = Layout(cross, config.qtl.step), config.qtl.posterior
        self._lengths, self._single = config.gibbs.lengths(), self._settings.loci == "one"
        for trait in cross.traits:  # A faulty prior is refused before the scan.
            priors_of(self._layout, trait, self._settings)
        self._scored = config.qtl.normal_scores
        self.tables = ["qtl_parameters", "qtl_chromosomes", "qtl_intensity", "qtl_draws", "samples"]
        self.tables += ["qtl_number"] * (not self._single)

    @property
    def likely_iterations(self) -> int:
        first, thin, draws = self._stretch()
        return first.burn_in + thin * draws

    def cost(self) -> Cost:
        cross, settings, chains = self._layout.cross, self._settings, self._lengths.chains
        seconds = chains * self.likely_iterations * self._seconds_per_round()
        draws = chains * self._stretch()[2]
        markers = sum(len(one.markers) for one in cross.chromosomes)
        loci = cross.genotypes * (1 if self._single else settings.most_loci)
        numbers, sizes = 0, [one.basis.shape for one in cross.traits]
        for records, fixed in sizes:
            numbers += DRAW_COPIES * draws * (loci + fixed + 2 * len(cross.chromosomes))
            numbers += records * (2 * markers * cross.genotypes + chains * (loci + fixed))
        numbers += 2 * markers * cross.genotypes * max(sizes)[0]  # while the messages are joined
        return Cost(8 * numbers, seconds + 2, seconds)

    def run(self, checkpoints: Checkpoints) -> Posterior:
        deadline, (first, thin, _) = deadline_of(self._lengths), self._stretch()
        require_memory(self.cost().memory, "The posterior", SMALLER)
        traits = [self._sampled(one) for one in self._layout.cross.traits]
        rounds = max(int(SECONDS_PER_STEP / self._seconds_per_round()), 1)
        course = Course("qtl", partial(LociWalker, traits), first, thin, rounds, threaded=True)
        monitor, conclude = partial(self._monitored, traits), partial(self._concluded, traits)
        return run_chains(course, self._lengths, deadline, monitor, conclude, checkpoints)

    def _sampled(self, trait: CrossTrait) -> Trait:
        layout, settings = self._layout, self._settings
        if self._scored:
            trait = piloted_scores(layout, trait, settings)
        return Trait.of(layout, trait, settings)

    def _stretch(self) -> tuple[Stretch, int, int]:
        return first_stretch(self._lengths, BURN_IN, THIN, ROUNDS_PER_EFFECTIVE)

    def _seconds_per_round(self) -> float:
        cross = self._layout.cross
        moves = LEAPS + 1 + (0 if self._single else JUMPS + self._settings.expected_loci)
        sizes = [one.basis.shape for one in cross.traits]
        chances = sum((records + 50) * (cross.genotypes + fixed / 20) for records, fixed in sizes)
        return SECONDS_PER_CHANCE * moves * chances

    def _draws(self, traits: list[Trait], parameters: Parameters) -> list[Draws]:
        return [Draws.of(self._layout, one, index, parameters) for index, one in enumerate(traits)]

    def _monitored(self, traits: list[Trait], parameters: Parameters) -> tuple[list[str], Floats3]:
        found = {
            sample_name(*key, draws.trait.name): values
            for draws in self._draws(traits, parameters)
            for key, values in draws.monitored().items()
        }
        return list(found), np.array(list(found.values()))

    def _concluded(self, traits: list[Trait], pool: Pool, warnings: list[str]) -> Posterior:
        found, totals, by_trait = self._draws(traits, pool.parameters), pool.moments(), {}
        for index, draws in enumerate(found):
            name, (tried, accepted) = draws.trait.name, totals[f"moves {index}"].mean.reshape(2, -1)
            evidence, doubts = self._evidence(draws, pool.least_ess)
            rates = {
                move: float(accepted[at] / tried[at]) for at, move in enumerate(MOVES) if tried[at]
            }
            by_trait[name] = {"priors": draws.trait.priors, "acceptance": rates} | evidence
            warnings = warnings + doubts
        if not self._settings.likelihood:
            warnings.append("`qtl.posterior.likelihood` is false, so these results are the prior.")
        record = {
            "iterations": int(pool.iterations[-1]),
            "burn_in": pool.stretch.burn_in,
            "thin": pool.thin,
            "qtl_posterior": by_trait,
        }
        tables = posterior_tables(found, pool.iterations, pool.least_ess)
        return Posterior(tables, pool.converged, record, warnings)

    def _evidence(self, draws: Draws, ess: float) -> tuple[dict[str, Any], list[str]]:
        """For a trait's having any locus, and what casts doubt on its results."""
        name, target, doubts = draws.trait.name, draws.trait.target, []
        if self._single:
            factor, points = against_none(draws, self._lengths.seed)
            if points < FEWEST_EFFECTIVE_POINTS:
                doubts.append(
                    f"The Bayes factor of {name} rests on {points:.0f} effective points, so it may "
                    "be further out than its error says."
                )
        else:
            prior = number_prior(target)
            odds = prior[1:].sum() / prior[0]
            factor = counted_factor(draws.count > 0, draws.count == 0, odds, ess).in_log10()
            limited = np.mean(draws.count == target.most)
            if limited > AT_THE_LIMIT and "most_loci" not in self._settings.model_fields_set:
                doubts.append(
                    f"{limited:.0%} of the draws of {name} have {target.most} loci, which is the "
                    "limit. Raise `qtl.posterior.most_loci`."
                )
        return {"log10_bayes_factor": factor.record()}, doubts
