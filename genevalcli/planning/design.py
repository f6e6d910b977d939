"""A planned data set as a model: its records have no values yet, and its variances are assumed."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from genevalcli.compiled import Flags, Floats2
from genevalcli.config.schema import Config, DataSource, InferenceSettings
from genevalcli.config.solving import RemlSettings
from genevalcli.errors import Key, SettingError, counted
from genevalcli.io.expressions import Expression
from genevalcli.io.lookalikes import matching
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.model.building import Known, build_model
from genevalcli.model.needs import needs
from genevalcli.model.records import read_records
from genevalcli.preparation import Prepared, prepare_model
from genevalcli.validation.settings import bare_config, refuse_structure, variance_settings
from genevalcli.validation.variances import in_internal_units

YES, NO = r"1(?:[.,]0*)?|x|y|yes|t|true", r"0(?:[.,]0*)?|-|n|no|f|false"


@dataclass(frozen=True)
class Plan:
    prepared: Prepared  # for REML, with noise for records
    matrices: list[Floats2]  # the assumed ones
    tables: list[Table]  # the data files, with all their rows and columns
    notes: list[str]


def read_plan(config: Config, folder: Path) -> Plan:
    _refuse_unsupported(config)
    model, tables, notes = config.model, [], list[str]()
    noise = np.random.default_rng(0)

    def read(
        source: DataSource, folder: Path, role: str, expected: Collection[str], **options: Any
    ) -> Table:
        table = source.read(folder, role, expected, select=lambda names: names, **options)
        alone = len(config.data_sources) == 1
        for name in (trait.name for trait in model.traits):
            if match_name(name, source.traits) if source.traits else alone or table.has(name):
                values = np.where(
                    _measured(table, name, notes), noise.normal(size=len(table)), np.nan
                )
                table = table.with_column(match_name(name, table.header) or name, values)
        tables.append(table.without_source())
        return table

    if config.method == "gibbs" or any(one.prior for one in variance_settings(config).values()):
        notes.append("The errors are those of REML without priors or a marker model.")
    plain = dict.fromkeys(["prior", "marker_model", "pi"])
    random = {name: one.model_copy(update=plain) for name, one in model.random.items()}
    residual = model.residual.model_copy(update={"prior": None})
    asked = config.inference
    settings = bare_config(config).model_copy(
        update={
            "model": model.model_copy(update={"random": random, "residual": residual}),
            "inference": InferenceSettings(contrasts=asked.contrasts, functions=asked.functions),
            "method": "reml",
            "reml": RemlSettings(),
        }
    )
    records = read_records(settings, folder, read)
    given, description = build_model(
        settings.model_copy(update={"method": "blup"}), records, folder
    )
    if not all(term.relationship.listed for term in given.random):
        raise SettingError(
            ("genotypes", "core"),
            "the information on the variances needs the exact form of the genomic relationships. "
            "Use `core: none`, or plan with fewer genotyped animals.",
        )
    # REML takes its units from the records, so the noise gets the assumed spread.
    records = replace(records, response=records.response * description.scales)
    known = Known(description.inheritance, {one.name: one.levels for one in description.effects})
    prepared = prepare_model(settings, records, folder, known)
    matrices = [
        in_internal_units(own, one.in_user_units(one.start))
        for own, one in zip(prepared.model.covariances, given.covariances, strict=True)
    ]
    return Plan(prepared, matrices, tables, notes + prepared.description.warnings)


def _measured(table: Table, name: str, notes: list[str]) -> Flags:
    """Any entry marks a record to be made, unless the column holds nothing but yes and no."""
    filled = (
        to_flags(table.text(name).is_valid()) if table.has(name) else np.zeros(len(table), bool)
    )
    if not filled.any():
        return ~filled
    marks = table.text(name)
    if not matching(marks, f"{YES}|{NO}")[filled].all():
        return filled
    wanted = matching(marks, YES)
    if left := int((filled & ~wanted).sum()):  # A binary trait's own values look just like marks.
        notes.append(
            f"The column '{name}' was read as yes and no, so no record is made for "
            f"{counted(left, 'row')}. If it holds the values of a binary trait, empty it."
        )
    return wanted


def _refuse_unsupported(config: Config) -> None:
    model = config.model
    if model.curve:
        raise SettingError(
            ("model", "traits", 0, "curve"),
            "what a nonlinear curve can show depends on its mean parameters, which a plan does "
            "not give. Plan a random regression, or use `--scenario growth` or `lactation`.",
        )
    for at, trait in enumerate(model.traits):
        if trait.type != "gaussian":
            raise SettingError(
                ("model", "traits", at),
                f"what a {trait.type} trait can show depends on its mean and fixed effects, which "
                "a plan does not give. Remove `type`, assume variances on the observed scale, and "
                "empty its column if that holds 0 and 1, which would mark the records to be made.",
            )
    refuse_structure(config, "a plan takes each record's residual as independent of the rest")
    for key, one in variance_settings(config).items():
        if one.distribution != "normal":
            raise SettingError((*key, "distribution"), "a plan assumes normal effects. Remove it.")
        if one.variance is None and not model.variances:
            raise SettingError(
                key,
                f"a plan needs the variance that you assume for '{key[-1]}'. Add `variance:` "
                "there, or take an earlier run's with `model.variances`.",
            )

    users: list[tuple[Key, Collection[str]]] = [(one.key, one.columns) for one in needs(config)]
    for place, source in config.data_sources.items():
        for name, text in source.derive.items():
            key = (*place, "derive", name)
            users.append((key, [name, *Expression(text, key).columns]))
        if source.keep:
            users.append(((*place, "keep"), Expression(source.keep, (*place, "keep")).columns))
    for key, columns in users:
        if names := [trait.name for trait in model.traits if match_name(trait.name, columns)]:
            raise SettingError(
                key,
                f"this involves the values of '{names[0]}', which a plan does not have yet. Remove "
                "it, and mark the records to be made in a column of that name.",
            )
