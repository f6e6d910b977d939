"""A plan as tables, a record and a summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.errors import counted
from genevalcli.pedigree.sexes import FEMALE, MALE, UNKNOWN, sex_letters
from genevalcli.results.wording import aligned
from genevalcli.selection.optimum import Point
from genevalcli.selection.planning import ROUNDING, Plan, rate_of

NAMES = ["contributions", "matings", "frontier"]
# A smaller contribution is the solver's rounding.
USED = 1e-8


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    ids: pa.Array
    merit: Floats  # in the run's own units and direction

    def tables(self) -> dict[str, pa.Table]:
        return dict(
            zip(NAMES, (self._contributions(), self._matings(), self._frontier()), strict=True)
        )

    def record(self) -> dict[str, Any]:
        plan, pairs = self.plan, self.plan.pairs
        close = int(pairs.matings[pairs.inbreeding > plan.close + ROUNDING].sum())
        warning = (
            f"{counted(close, 'mating')} cannot avoid progeny that are inbred above "
            f"{plan.close:.4f}. Lower --rate or --max-per-sire, to have more parents to pair."
        )
        return {
            "converged": True,
            "candidates": len(self.ids),
            "matings": plan.quotas.matings,
            "current_coancestry": plan.current,
            "current_merit": self._current_merit,
            "target": {"rate": rate_of(plan.limit, plan.current), "coancestry": plan.limit},
            "optimum": self._figures(plan.optimum),
            "mating_list": self._figures(plan.listed),
            "progeny_inbreeding": {
                "mean": float(np.average(pairs.inbreeding, weights=pairs.matings)),
                "highest": float(pairs.inbreeding.max()),
                "at_random": pairs.at_random,
                "close": plan.close,
                "close_matings": close,
            },
            "warnings": [warning] * bool(close),
        }

    @property
    def _current_merit(self) -> float:
        return float(self.plan.quotas.equal_shares() @ self.merit)

    def _figures(self, point: Point) -> dict[str, Any]:
        sides, merit = self.plan.quotas.sides, float(point.shares @ self.merit)
        names = ("sires", "dams") if len(sides) == 2 else ("parents",)
        return {
            "rate": rate_of(point.coancestry, self.plan.current),
            "coancestry": point.coancestry,
            "merit": merit,
            "gain": merit - self._current_merit,
        } | {
            name: int((point.shares[side] > USED).sum())
            for name, side in zip(names, sides, strict=True)
        }

    def _contributions(self) -> pa.Table:
        plan, sides = self.plan, self.plan.quotas.sides
        female = np.isin(np.arange(len(self.ids)), sides[-1])
        shares = np.where(plan.optimum.shares > USED, plan.optimum.shares, 0)
        table = pa.table(
            {
                "animal": self.ids,
                "sex": sex_letters(np.where(female, FEMALE if len(sides) == 2 else UNKNOWN, MALE)),
                "merit": self.merit,
                "contribution": shares,
                "matings": plan.counts,
                "coancestry": plan.listed.related / 2,
            }
        )
        return table.take(np.lexsort((-shares.round(9), -plan.counts, female)))

    def _matings(self) -> pa.Table:
        pairs = self.plan.pairs
        table = pa.table(
            {
                "sire": self.ids.take(pairs.sires),
                "dam": self.ids.take(pairs.dams),
                "matings": pairs.matings,
                "inbreeding": pairs.inbreeding,
                "merit": (self.merit[pairs.sires] + self.merit[pairs.dams]) / 2,
            }
        )
        return table.take(np.lexsort((pairs.dams, pairs.sires)))

    def _frontier(self) -> pa.Table:
        points = self.plan.frontier
        distinct = np.diff([one.coancestry for one in points], prepend=-np.inf) > 1e-8
        return pa.Table.from_pylist(
            [self._figures(one) for one, new in zip(points, distinct, strict=True) if new]
        )


def _default_limit(limit: int, usual: int | None) -> list[str]:
    if usual is None:
        return []
    why = "as the pedigree's dams have had" if limit == usual else "as --matings needs"
    return [f"A dam has up to {counted(limit, 'mating')}, {why}. --max-per-dam changes that."]


def summarise(record: dict[str, Any]) -> str:
    settings, progeny = record["settings"], record["progeny_inbreeding"]
    rows = [["", *record["optimum"]]]
    for title, key in (("Optimal contributions", "optimum"), ("Mating list", "mating_list")):
        rate, coancestry, merit, gain, *parents = record[key].values()
        rows.append([title, f"{rate:.3%}", f"{coancestry:.5f}", f"{merit:.5g}", f"{gain:+.4g}"])
        rows[-1] += [f"{one:,}" for one in parents]
    return "\n".join(
        [
            f"{counted(record['matings'], 'mating')} among "
            f"{counted(record['candidates'], 'candidate')}, for {settings['better']} "
            f"{settings['merit']}, on {settings['relationship']} relationships.",
            f"Coancestry is now {record['current_coancestry']:.5f}, and may reach "
            f"{record['target']['coancestry']:.5f}: a rate of {record['target']['rate']:.3%}.",
            *_default_limit(settings["max_per_dam"], record["most_mates_of_a_dam"]),
            "",
            *aligned(rows, 1),
            "",
            f"Progeny are inbred by {progeny['mean']:.4f} on average and {progeny['highest']:.4f} "
            f"at most. Random pairs would give {progeny['at_random']:.4f}.",
            *(f"Warning: {one}" for one in record["warnings"]),
        ]
    )
