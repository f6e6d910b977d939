"""Each animal's probability of each category."""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.equations.design import Design
from genevalcli.model.form import Categories, Model

REFERENCE = "the fixed effects at their average over the records, and other random effects at 0"


class Chances:
    """For the levels of `Model.merit`, at the `REFERENCE`. A curve is averaged over the records."""

    def __init__(self, model: Model) -> None:
        self._model = model
        # For each trait: its reference as weights on the equations and an offset, and a level's.
        self._traits: list[tuple[Categories, Floats, float, Floats]] = []
        categorical = [one for one in model.outcomes if isinstance(one, Categories)]
        if model.merit is None or not categorical:
            return
        design = Design(model)
        fixed = [True] * len(model.fixed) + [one.stands_for_fixed for one in model.random]
        for outcome in categorical:
            rows = outcome.codes >= 0
            if (own := outcome.merit_weights) is not None:
                shares = np.zeros(design.shape)
                shares[rows, outcome.trait] = 1 / rows.sum()
                average = design.collect(shares) * np.repeat(fixed, np.diff(model.starts))
                self._traits.append((outcome, average, outcome.offset[rows].mean(), own))

    def at(self, effects: Floats, thresholds: dict[int, Floats]) -> dict[int, Floats2]:
        """By trait, level and category, from the effects u of all the equations."""
        model, found = self._model, {}
        if not self._traits or model.merit is None:
            return {}
        from scipy.special import expit, ndtr

        if model.group_base:
            effects = model.group_base.rebased(effects)
        term, at = model.random[model.merit], len(model.fixed) + model.merit
        block = effects[model.starts[at] : model.starts[at + 1]].reshape(-1, term.width)
        for outcome, average, offset, own in self._traits:
            liabilities = replace(term, outputs=own[None]).reported(block) + average @ effects
            distribution = ndtr if outcome.link == "probit" else expit
            below = distribution(thresholds[outcome.trait] - offset - liabilities)
            found[outcome.trait] = np.diff(below, prepend=0, append=1)
        return found
