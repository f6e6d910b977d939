"""Gibbs runs on the same records, side by side, and their breeding values averaged."""

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import combinations, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import softmax

from genevalcli.config.schema import DOMINANCE
from genevalcli.errors import InputError, counted
from genevalcli.inference.comparison import (
    comparison_text,
    refuse_other_records,
    same_fixed_effects,
)
from genevalcli.inference.posterior.reopening import refuse_unscored, scores_of
from genevalcli.inference.posterior.stored import StoredRun, numbers
from genevalcli.io.labels import cleaned
from genevalcli.io.output import with_gaps

# By title: the columns, with their formats.
SECTIONS = {
    "Marginal likelihoods, by bridge sampling. Each Bayes factor is against the best model.": {
        "log_marginal": ".2f", "log_marginal_error": ".2f", "laplace": ".2f",
        "log_bayes_factor": ".2f", "bayes_factor": ".3g", "probability": ".3f",
    },
    "Leave-one-out log scores, against the highest, which is the best.": {
        "loo": ".2f", "loo_error": ".2f", "loo_difference": ".2f", "loo_difference_se": ".2f",
        "loo_records": ",.0f",
    },
    "DIC, with the deviance -2 log p(y | variances): effects integrated out. Lower is better.": {
        "dic": ".1f", "dic_error": ".1f", "p_d": ".1f",
    },
    "DIC, with the deviance -2 log p(y | effects, residual variances). Lower is better.": {
        "conditional_dic": ".1f", "conditional_dic_error": ".1f", "conditional_p_d": ".1f",
    },
}  # fmt: skip
FORMATS = {name: form for section in SECTIONS.values() for name, form in section.items()}
# A record's score is unsure if its weights leave under this share of the draws effective.
LEAST_SHARE = 0.1
LARGEST_ERROR = 0.5


class Comparison:
    """`table` has a row for each run, and `notes` say what was left out and why."""

    def __init__(self, folders: Sequence[str | os.PathLike[str]]) -> None:
        if len(folders) < 2:
            raise InputError("Give at least two results folders to compare.")
        self._runs = first, *others = [StoredRun.read(Path(one)) for one in folders]
        self._names, self.notes = [str(one.folder) for one in self._runs], list[str]()
        for run in self._runs:
            refuse_unscored(run)
        for run in others:
            both = f"{first.folder} and {run.folder}"
            refuse_other_records(both, first.record["comparison"], run.record["comparison"])
        other_fixed = next(
            filter(None, starmap(_other_flat_prior, combinations(self._runs, 2))), None
        )
        self._scores, by_record = zip(*map(scores_of, self._runs), strict=True)
        self._columns: dict[str, Any] = {}

        unscored = self._reason("integrated")
        self._no_evidence = unscored or other_fixed or self._reason("evidence")
        if unscored:
            self.notes.append(f"Only the conditional DIC can be had: {unscored}.")
        else:
            if self._no_evidence:
                lacking = "Bayes factors" + " and no marginal DIC" * bool(other_fixed)
                self.notes.append(f"There are no {lacking}: {self._no_evidence}.")
            else:
                self.notes += self._bayes_factors()
            self.notes += self._left_out(by_record)
            if not other_fixed:
                self._copy("dic", "dic_error", "p_d")
            if not self._scores[0]["exact"]:
                self.notes.append(
                    "Categories, limits and counts were integrated by expectation propagation, "
                    "an approximation whose error is not in these figures."
                )
        if all("conditional_dic" in one for one in self._scores):
            self._copy("conditional_dic", "conditional_dic_error", "conditional_p_d")
        else:
            self.notes.append("The conditional DIC needs `gibbs: {scores: true}` in every run.")
        if not self._columns:
            raise InputError(" ".join(self.notes))
        empty = np.full(len(folders), np.nan)
        columns = {name: with_gaps(self._columns.get(name, empty)) for name in FORMATS}
        self.table = pa.table({"fit": self._names} | columns)

    def text(self) -> str:
        blocks = [
            f"{title}\n{comparison_text(self.table.select(['fit', *section]), False, FORMATS)}"
            for title, section in SECTIONS.items()
            if section.keys() & self._columns.keys()
        ]
        return "\n".join(blocks + [textwrap.fill(one, 100) + "\n" for one in self.notes])

    def _reason(self, key: str) -> str | None:
        pairs = zip(self._names, self._scores, strict=True)
        return next((f"in {name}, {one[key]}" for name, one in pairs if key in one), None)

    def _copy(self, *names: str) -> None:
        self._columns |= {key: np.array([one[key] for one in self._scores], float) for key in names}

    def _bayes_factors(self) -> Iterator[str]:
        self._copy("log_marginal", "log_marginal_error", "laplace")
        logs = self._columns["log_marginal"] - self._columns["log_marginal"].max()
        self._columns |= {"log_bayes_factor": logs, "bayes_factor": np.exp(logs)}
        self._columns["probability"] = softmax(logs)
        if self._columns["log_marginal_error"].max() > LARGEST_ERROR:
            yield "A marginal likelihood has a large error. Raise `gibbs.score_draws`."
        if any(one["default"] for run in self._runs for one in run.record["priors"].values()):
            yield (
                "A Bayes factor depends on the width of the priors, however many the records, and "
                "some of these are defaults. Give priors that you hold."
            )

    def _left_out(self, tables: Sequence[pa.Table]) -> Iterator[str]:
        if len({one["records_in_order"] for one in self._scores}) > 1:
            yield (
                "There are no leave-one-out scores: the runs read the records in different orders, "
                "so they cannot be paired."
            )
            return
        densities, shares = (
            np.array([numbers(one[name]) for one in tables])
            for name in ("log_density", "effective_share")
        )
        scored = np.isfinite(densities).all(axis=0)
        if not scored.all():
            yield (
                f"Leave-one-out scores omit {counted(int((~scored).sum()), 'record')} that some "
                "model cannot predict, such as one that is alone in its fixed class."
            )
        if unsure := int((shares[:, scored] < LEAST_SHARE).any(axis=0).sum()):
            yield (
                f"The leave-one-out scores are too high for {counted(unsure, 'record')} with a "
                "great hold on the variances, as an outlier has."
            )
        totals = densities[:, scored].sum(axis=1)
        gaps = densities[:, scored] - densities[totals.argmax(), scored]
        if scored.sum() > 1:
            self._copy("loo_error")
            self._columns |= {
                "loo": totals,
                "loo_difference": gaps.sum(axis=1),
                "loo_difference_se": np.sqrt(scored.sum() * gaps.var(axis=1, ddof=1)),
                "loo_records": np.full(len(totals), float(scored.sum())),
            }

    def averaged(self) -> pa.Table:
        """Breeding values weighted by the models' probabilities, for what all the runs share."""
        if self._no_evidence:
            raise InputError(f"Averaging needs Bayes factors, but {self._no_evidence}.")
        for run in self._runs:
            if "breeding_values.csv" not in run.record["files"]:
                raise InputError(f"{run.folder} has no breeding values to average. Leave it out.")
            if _meaning(run) != _meaning(self._runs[0]):
                raise InputError(
                    f"The breeding values of {self._names[0]} and {run.folder} differ in their "
                    "base or in whose effect they are, so they cannot be averaged."
                )
        tables = [run.table("breeding_values") for run in self._runs]
        animals = tables[0]["animal"].combine_chunks()
        for table in tables[1:]:
            animals = animals.filter(pc.is_in(animals, table["animal"].combine_chunks()))
        tables = [one.take(pc.index_in(animals, one["animal"].combine_chunks())) for one in tables]
        # The coefficients of different curves are not the same things.
        same_curves = all(
            one.record["curves"] == self._runs[0].record["curves"] for one in self._runs
        )
        weights, columns = self._columns["probability"], {"animal": cleaned(animals)}
        for name in tables[0].column_names:
            shared = name.startswith("ebv_") and all(name in one.column_names for one in tables)
            indices = [one.record.get("indices", {}).get(name[4:]) for one in self._runs]
            shared = shared and indices.count(indices[0]) == len(indices)
            if shared and (same_curves or not re.search(r"_L\d+$", name)):
                error = name.replace("ebv", "se", 1)
                values, errors = (
                    np.array([numbers(one[key]) for one in tables]) for key in (name, error)
                )
                mean = weights @ values
                spread = np.sqrt(weights @ (errors**2 + (values - mean) ** 2))
                columns |= {name: with_gaps(mean), error: with_gaps(spread)}
        if len(columns) == 1 or not len(animals):
            raise InputError("The runs share no breeding value, so there is nothing to average.")
        return pa.table(columns)


def _other_flat_prior(first: StoredRun, second: StoredRun) -> str | None:
    """Why the flat priors of two runs' fixed effects do not cancel, if they do not."""
    both, (a, b) = (
        f"{first.folder} and {second.folder}",
        (one.record["comparison"] for one in (first, second)),
    )
    if sorted(map(str, a["fixed_terms"])) == sorted(map(str, b["fixed_terms"])):
        b = b | {"fixed": a["fixed"]}  # The mean of a prior changes what the flat terms leave.
    if not same_fixed_effects(a, b):
        return (
            f"{both} differ in their fixed effects, groups or covariates' units, whose flat prior "
            "then does not cancel. Give the terms that differ a `prior`"
        )
    these, those = (one.record["posterior"]["flat_in_units_of"] for one in (first, second))
    if traits := [name for name, scale in these.items() if those.get(name, scale) != scale]:
        return (
            f"of {both} only one has a default prior on a random effect of '{traits[0]}', so their "
            "fixed effects are flat on different scales. Give priors in both, or in neither"
        )
    return None


def _meaning(run: StoredRun) -> tuple[Any, ...]:
    effects = run.record["comparison"]["random"]
    first = next(one for one in effects if one["relationship"] not in ("none", *DOMINANCE))
    chosen = (run.record.get("genetic_base") or {}).get("description")
    return run.record["base"], chosen, first["levels"]
