"""The tables of breeding values, other effects, and records that were set aside."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Longs
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.io.output import with_gaps
from genevalcli.machine import in_parallel
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.random import RandomEffectOf
from genevalcli.results.accounts import record_notes

_TEXT, _NUMBER = pa.string(), pa.float64()
EFFECTS = pa.schema(
    {"effect": _TEXT, "level": _TEXT, "trait": _TEXT, "estimate": _NUMBER, "se": _NUMBER}
)


def effect_tables(model: Model, description: Description, fit: Fit) -> dict[str, pa.Table]:
    fixed = [fixed_rows(model, description, fit.solutions.fixed)]
    random = [EFFECTS.empty_table()]
    base = description.inheritance and description.inheritance.base
    for effect, estimates in zip(description.effects, fit.solutions.random, strict=True):
        if not effect.genetic:
            random += _effect_rows(
                effect.name, effect, estimates, effect.levels.labels, effect.levels.shown
            )
        elif base and (groups := effect.levels.groups):
            name = groups_name(effect, description)
            if fit.details.get("reliability") == "approximate":  # That fails for the groups.
                estimates = Estimates(estimates.values, None)
            if (errors := estimates.error_variances) is not None:
                # A group that is only taken to be average has no error to show.
                assumed = errors < 1e-9 * errors.max(axis=0)
                estimates = Estimates(estimates.values, np.where(assumed, np.nan, errors))
            rows = _effect_rows(name, effect, estimates, groups, np.arange(len(groups)))
            (fixed if base.kind == "fixed" else random).extend(rows)

    tables = {}
    if any(effect.genetic for effect in description.effects):
        tables["breeding_values"] = _breeding_values(model, description, fit)
    return tables | {
        "fixed_effects": pa.concat_tables(fixed),
        "random_effects": pa.concat_tables(random),
        "record_notes": record_notes(description.records),
    }


def groups_name(effect: RandomEffectOf, description: Description) -> str:
    """What an effect's groups are listed under."""
    assert description.inheritance and description.inheritance.base
    kind = description.inheritance.base.kind
    return f"{effect.name}_{'metafounder' if kind == 'metafounders' else 'group'}"


def column_prefixes(description: Description) -> dict[int, str]:
    """By genetic effect: what stands before a component in its columns of breeding values."""
    genetic = {at: one.name for at, one in enumerate(description.effects) if one.genetic}
    return {at: "" if at == min(genetic) else f"{name}_" for at, name in genetic.items()}


def genetic_variances(model: Model, fit: Fit, at: int) -> Floats:
    """Of an effect's outputs."""
    term, variances = model.random[at], fit.variances
    own = np.diag(term.outputs @ variances.matrices[at] @ term.outputs.T)
    return np.maximum(own, 0) * np.mean(term.covariance.inflation(variances.dfs.get(at)))


def _breeding_values(model: Model, description: Description, fit: Fit) -> pa.Table:
    genetic = column_prefixes(description)
    effects = [description.effects[index] for index in genetic]
    columns = _animals(description, effects)
    if genomic := [one for one in effects if one.levels.relationship.genomic]:
        columns["genomic_inbreeding"] = _genomic_inbreeding(genomic[0], columns["animal"])
    for index, prefix in genetic.items():
        term, effect, estimates = (
            model.random[index],
            description.effects[index],
            fit.solutions.random[index],
        )
        levels, row = effect.levels, None
        if levels.labels is not columns["animal"]:
            row = pc.index_in(columns["animal"], levels.labels)
        variances = genetic_variances(model, fit, index)
        errors = None if estimates.error_variances is None else estimates.errors
        empty = pa.nulls(len(levels.shown), _NUMBER)
        for at, output in enumerate(effect.outputs):
            numbers = dict.fromkeys(["ebv", "se", "rel"], empty)
            numbers["ebv"] = with_gaps(estimates.values[levels.shown, at])
            if errors is not None:
                own = errors[levels.shown, at]
                prior = term.relationship.variances[levels.shown] * variances[at]
                numbers |= {"se": with_gaps(own), "rel": with_gaps(_reliabilities(own, prior))}
            for kind, column in numbers.items():
                columns[f"{kind}_{prefix}{output}"] = column if row is None else column.take(row)
    return pa.table(columns)


def _animals(description: Description, effects: list[RandomEffectOf]) -> dict[str, pa.Array]:
    """The pedigree's animals, followed by any that only a relationship file has."""
    pedigree, inheritance = description.records.pedigree, description.inheritance
    parts = []
    if pedigree and inheritance:
        sire, dam = in_parallel(
            lambda side: pedigree.named(side[pedigree.genotype]), pedigree.parents.T
        )
        parts.append([pedigree.ids, sire, dam, pa.array(inheritance.inbreeding[pedigree.genotype])])
    for effect in effects:
        if not effect.settings.on_pedigree:
            levels = effect.levels
            ids, nobody = levels.labels, pa.nulls(len(levels.labels), _TEXT)
            own = [ids, nobody, nobody, pa.array(levels.relationship.variances[levels.shown] - 1)]
            known = pa.chunked_array([part[0] for part in parts], _TEXT)
            parts.append([column.filter(pc.invert(pc.is_in(ids, known))) for column in own])
    columns = (
        parts[0]
        if len(parts) == 1
        else [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
    )
    source = description.residual.config.pedigree
    third = "mgs" if source and source.kind == "sire-mgs" else "dam"
    return dict(zip(("animal", "sire", third, "inbreeding"), columns, strict=True))


def _genomic_inbreeding(effect: RandomEffectOf, animals: pa.Array) -> pa.Array:
    """The diagonal of G less 1, before any tuning or blending."""
    levels, genotyped = effect.levels, effect.levels.relationship.genomic
    assert genotyped
    by_level = np.full(levels.relationship.size, np.nan)
    by_level[genotyped.levels] = genotyped.matrix.markers.diagonal() - 1
    column = with_gaps(by_level[levels.shown])
    return column if levels.labels is animals else column.take(pc.index_in(animals, levels.labels))


def _reliabilities(errors: Floats, prior: Floats) -> Floats:
    """1 - PEV / prior variance, which tends to 0 as the variance does."""
    unexplained = np.divide(errors**2, prior, out=errors * 0 + 1, where=prior > 0)
    return np.where(unexplained > 1 - 1e-12, 0.0, 1 - unexplained)


def fixed_rows(model: Model, description: Description, estimates: Estimates) -> pa.Table:
    set_to_zero = np.diff(model.fixed_report.matrix.indptr) == 0
    errors = np.where(set_to_zero, np.nan, estimates.errors)
    numbers = [with_gaps(estimates.values), with_gaps(errors)]
    return pa.table([*description.fixed.labels.columns, *numbers], schema=EFFECTS)


def _effect_rows(
    name: str, effect: RandomEffectOf, estimates: Estimates, labels: pa.Array, levels: Longs
) -> list[pa.Table]:
    numbers = estimates.values[levels].T, estimates.errors[levels].T
    return [
        pa.table(
            [
                pa.repeat(name, len(labels)),
                labels,
                pa.repeat(output, len(labels)),
                *map(with_gaps, own),
            ],
            schema=EFFECTS,
        )
        for output, *own in zip(effect.outputs, *numbers, strict=True)
    ]
