"""Normal scores that keep the humps which large loci give a trait."""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Flags
from genevalcli.config.qtl_posterior import PosteriorSettings
from genevalcli.qtl.bayes.layout import Layout
from genevalcli.qtl.bayes.traits import Trait, unit_of
from genevalcli.qtl.bayes.walker import Loci
from genevalcli.qtl.cross import CrossTrait
from genevalcli.qtl.scores import Ranking

# The scores are renewed so many times, some rounds apart, and the last half are averaged.
RENEWALS, ROUNDS = 100, 2
# A locus may shape the scores only where the calls show an effect of so many standard errors, and
# tell this share of what they tell at best on its chromosome.
CLEAR, INFORMED = 4, 0.6


def piloted_scores(layout: Layout, trait: CrossTrait, settings: PosteriorSettings) -> CrossTrait:
    """A chain draws loci for the scores, and the scores take the shape that those loci predict.

    The loci's sizes come from the records, since ranks do not show how far apart humps are.
    """
    ranking, settings = Ranking(trait), settings.model_copy(update={"likelihood": True})
    scores, records, renewed = ranking.scores(), ranking.residuals, []
    if not (clear := _clearly_linked(layout, scores)).any():
        return scores
    # Every seed must sample the same posterior.
    loci = Loci(Trait.of(layout, scores, settings), np.random.default_rng(0))
    target, state = loci.trait.target, loci.state
    for _ in range(RENEWALS):
        response = scores.residuals / unit_of(scores)
        state.totals[target.fixed :] = state.columns[target.fixed :] @ response
        loci.sample(target._replace(response=response), ROUNDS)
        counted = clear[state.cells[: state.count[0]]]
        rows = target.fixed + np.flatnonzero(counted.repeat(len(target.precisions)))
        codes = trait.without_fixed(state.columns[rows])
        genetic = np.linalg.lstsq(codes.T, records)[0] @ codes
        freedom = max(len(records) - target.fixed - len(codes), 1)
        scores = ranking.scores(genetic, np.linalg.norm(records - genetic) / np.sqrt(freedom))
        renewed.append(scores.response)
    return replace(trait, response=np.mean(renewed[RENEWALS // 2 :], axis=0))


def _clearly_linked(layout: Layout, scores: CrossTrait) -> Flags:
    """By cell. The test holds where only extreme individuals are typed."""
    found = []
    for codes in layout.expected_codes(scores):
        products, known = codes * scores.residuals, np.vecdot(codes[:, 0], codes[:, 0])
        shown = products.sum(axis=2) ** 2 > CLEAR**2 * np.vecdot(products, products)
        found.append(shown.any(axis=1) & (known > INFORMED * known.max()))
    return np.concatenate(found)
