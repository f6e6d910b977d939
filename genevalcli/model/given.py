"""Covariance matrices that the user gives, in the config or as an earlier run's results."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.config.document import dotted_key
from genevalcli.config.matrices import ROUNDING, checked_matrix
from genevalcli.config.schema import Residual, Trait
from genevalcli.config.sources import TableSource
from genevalcli.errors import InputError, SettingError, listing
from genevalcli.io.equal_rows import first_equal_row
from genevalcli.io.output import RECORD
from genevalcli.io.table import Table, match_name
from genevalcli.model.covariances import CovariancePlan, completed

KEY = ("model", "variances")
# Past this condition number of a curve's functions, 12 digits of its variances leave under 3.
WORST_CONDITION = 3e4
ON_A_CURVE = "on a nonlinear curve"
SCALES = {
    "gaussian": "own",
    "censored": "own",
    "binary": "liability",
    "ordinal": "liability",
    "count": "log",
    ON_A_CURVE: "about the curve",
}


@dataclass(frozen=True)
class EarlierVariances:
    """The variance_components.csv of another run."""

    table: Table
    values: dict[tuple[str, ...], float]
    curves: dict[str, Any]  # by effect, from the record beside the file
    types: dict[str, str]  # of its traits, likewise
    distributions: dict[str, str]  # of its effects, likewise
    structure: dict[str, Any]  # of its residual, likewise

    @classmethod
    def read(cls, source: TableSource, folder: Path) -> "EarlierVariances":
        names = ("effect", "trait1", "trait2", "estimate")
        table = source.read(folder, "variances", names)
        texts, estimates = [table.text(name) for name in names[:3]], table.numbers(names[3])
        table.refuse(
            np.abs(estimates - estimates[first_equal_row(texts)]) > 0,
            names[3],
            "differs from an earlier row's for the same effect and traits",
            "Keep the rows of one run.",
        )
        labels = zip(*(one.to_pylist() for one in texts), strict=True)
        values = dict(zip(labels, estimates, strict=True))
        curves, types, distributions, structure = {}, {}, {}, {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(Path(table.name).with_name(RECORD).read_bytes())
            if Path(table.name).name in record["files"]:
                curves, model = dict(record["curves"]), record["config"]["model"]
                types = {one["name"]: _kind(dict(one)) for one in model["traits"]}
                structure = dict(record.get("residual_structure", {}))
                effects = dict(model["random"], residual=model["residual"])
                distributions = {
                    name: dict(one).get("distribution", "normal") for name, one in effects.items()
                }
        values = {(effect, b, a): one for (effect, a, b), one in values.items()} | values
        return cls(table, values, curves, types, distributions, structure)

    def check_types(self, traits: list[Trait]) -> None:
        for trait in traits:
            now = _kind(dict(trait))
            earlier = self.types.get(trait.name, now)
            if SCALES.get(earlier) != SCALES[now]:
                raise SettingError(
                    KEY,
                    f"'{trait.name}' is {now} here but was {earlier} in the run that gave "
                    f"{self.table.name}, so its variances are on another scale. Take them from a "
                    "run of the same kind.",
                )

    def matrix(self, plan: CovariancePlan, required: bool) -> Floats2 | None:
        effects = {effect for effect, *_ in self.values if effect}
        effect = (
            match_name(plan.name, effects) or match_name(plan.name.partition("[")[0], effects) or ""
        )
        matrix = np.array(
            [
                [self.values.get((effect, a, b), np.nan) for b in plan.components]
                for a in plan.components
            ]
        )
        lacking = np.argwhere(np.isnan(matrix) & plan.informed)
        if len(lacking) and required:
            first, second = (plan.components[at] for at in lacking[0])
            raise InputError(
                f"{self.table.name} has no estimate for '{plan.name}' of {first} with {second}. "
                "Use the same names as in that run, or give `variance:` in the config."
            )
        if len(lacking):
            return None
        if self.curves.get(effect, plan.curve) != plan.curve:
            raise SettingError(
                (*plan.key, "curve"),
                f"the variances in {self.table.name} are for the curve {self.curves[effect]}, and "
                "hold for no other. Use that one.",
            )
        # Pairs that no record bears on are written as 0, which need not fit with the others.
        matrix = np.nan_to_num(matrix)
        units = np.outer(*2 * [np.sqrt(np.abs(np.diag(matrix))) + 1e-100])
        if not plan.informed.all() and np.linalg.eigvalsh(matrix / units)[0] < -ROUNDING:
            matrix = completed(matrix / units, ~plan.informed, 0.0) * units
        return checked_matrix(
            (matrix * self._to_scale(plan, effect, required)).tolist(), plan.components, KEY
        )

    def _to_scale(self, plan: CovariancePlan, effect: str, required: bool) -> float:
        """The matrix of a Student-t effect is its scale, which is less than its variance."""
        now, df = plan.settings.distribution, plan.settings.df
        earlier = self.distributions.get(effect.partition("[")[0], now)
        if required and now != earlier and not df:
            raise SettingError(
                KEY,
                f"'{plan.name}' is {now} here but was {earlier} in the run that gave "
                f"{self.table.name}, and a scale is not a variance. Give its `variance:`.",
            )
        return (df - 2) / df if df and earlier == "normal" else 1.0

    def check_gene(self, has_gene: bool) -> None:
        if not has_gene and any(effect == "major_gene" for effect, *_ in self.values):
            raise SettingError(
                KEY,
                f"the genetic variance in {self.table.name} is only what a major gene leaves. Add "
                "`major_gene`, or take the variances from a run without one.",
            )

    def check_structure(self, residual: Residual, method: str) -> None:
        """A residual variance that is held belongs to the structure that it was estimated with."""
        held = residual.variance is None and (method == "blup" or not residual.estimate)
        for name, own in self.structure.items() if held else ():
            if not getattr(residual, name, True):
                raise SettingError(
                    KEY,
                    f"the variances in {self.table.name} were estimated with `{name}: "
                    f"{own['column']}` under `model.residual`, and hold only with it. Add that, or "
                    "give the residual's `variance:`.",
                )

    def unused(self, plans: list[CovariancePlan], given: list[Floats2 | None]) -> list[str]:
        """A warning if some starting values are not in the file, which is refused if none are."""
        absent = [plan.name for plan, matrix in zip(plans, given, strict=True) if matrix is None]
        if len(absent) == len(plans):
            raise SettingError(
                KEY, f"{self.table.name} has no variances under this model's names. Check the file."
            )
        text = (
            f"{self.table.name} has no matrix for {listing(absent)}, so the usual start was used."
        )
        return [text] if absent else []


def _kind(trait: dict[str, Any]) -> str:
    return ON_A_CURVE if trait.get("curve") else str(trait["type"])


def given_matrix(
    plan: CovariancePlan, method: str, earlier: EarlierVariances | None
) -> Floats2 | None:
    """The matrix that the user gave, in the user's units."""
    required = method == "blup" or not plan.settings.estimate
    conditioning = np.linalg.cond(plan.basis / np.linalg.norm(plan.basis, axis=1, keepdims=True))
    if required and conditioning > WORST_CONDITION:
        raise SettingError(
            (*plan.key, "curve"),
            "this column is so far from 0 that the variances of its powers cannot be written "
            "precisely enough. Use `legendre`, or centre the column in `data.derive`.",
        )
    if plan.given is not None:
        return checked_matrix(plan.given, plan.components, (*plan.key, "variance"))
    if earlier:
        return earlier.matrix(plan, required)
    if required:
        reason = "`method: blup`" if method == "blup" else "`estimate: false`"
        raise SettingError(
            plan.key,
            f"{reason} needs the variance of '{plan.name}'. Add `variance:` under "
            f"`{dotted_key(plan.key)}`, or estimate it with `method: reml`.",
        )
    return None
