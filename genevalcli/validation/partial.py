"""The model on the records that are kept. It is built from them alone, as a run would build it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from genevalcli.compiled import Flags
from genevalcli.config.sampling import PosteriorRequests
from genevalcli.config.schema import Config, InferenceSettings, RandomEffect, Residual
from genevalcli.errors import InputError, Key, SettingError
from genevalcli.io.files import home_expanded
from genevalcli.model.building import Known
from genevalcli.model.records import Records
from genevalcli.preparation import Prepared, prepare_model
from genevalcli.results.finished import read_record


def bare_config(config: Config) -> Config:
    """Without earlier solutions, and without requests whose answers nobody would read."""
    changes = {
        "blup": config.blup.model_copy(update={"start": None}),
        "gibbs": config.gibbs.model_copy(update=PosteriorRequests().model_dump()),
        "inference": InferenceSettings(),
    }
    return config.model_copy(update=changes | {"base": None, "extra_columns": []})


def variance_settings(config: Config) -> dict[Key, RandomEffect | Residual]:
    found: dict[Key, RandomEffect | Residual] = {
        ("model", "random", name): one for name, one in config.model.random.items()
    }
    found["model", "residual"] = config.model.residual
    return found


def refuse_structure(config: Config, reason: str) -> None:
    for name in ("ar1", "sd", "individual"):
        if getattr(config.model.residual, name):
            raise SettingError(
                ("model", "residual", name),
                f"{reason}, with a known variance. Remove `{name}`, or use `by` or `weights`.",
            )


def refuse_unsupported(config: Config) -> None:
    model = config.model
    if model.curve:
        raise SettingError(
            ("model", "traits", 0, "curve"),
            "validation's expectations and intervals hold for records that are linear in the "
            "effects, and not for a nonlinear curve. Validate a random regression on these "
            "records, or `geneval compare` two runs, one with earlier records only.",
        )
    if not any(one.genetic for one in model.random.values()):
        raise SettingError(
            ("model", "random"),
            "there are no breeding values to validate. Give an effect a `relationship`.",
        )
    refuse_structure(
        config, "validation predicts each record as if it were independent of the rest"
    )
    for key, one in variance_settings(config).items():
        if one.distribution != "normal" and not one.df:
            raise SettingError(
                (*key, "distribution"),
                "the evaluations are compared at one value of the degrees of freedom. Give `df`.",
            )


def has_seen_the_records(config: Config, records: Records, folder: Path) -> bool:
    """Whether `model.variances` were estimated by a run on any of the same data files.

    A file of the same name counts, since a routine evaluation's has grown or been corrected since.
    """
    source = config.model.variances
    if source and isinstance(source.file, str):
        with suppress(InputError):
            record = read_record((folder / home_expanded(source.file)).parent)
            read = record["checksums"]
            names = {Path(name).name for name in read}
            return record["method"] != "blup" and any(
                f"sha256:{table.checksum}" in read.values() or Path(table.name).name in names
                for table in records.table.tables
            )
    return False


def estimating_again(config: Config) -> Config:
    """Estimate what `model.variances` gave, and hold what the config itself gives and holds."""

    def settings(one: RandomEffect | Residual) -> RandomEffect | Residual:
        estimate = one.variance is None or (config.method != "blup" and one.estimate)
        return one.model_copy(update={"estimate": estimate})

    model = config.model
    random = {name: settings(one) for name, one in model.random.items()}
    changes = {"variances": None, "random": random, "residual": settings(model.residual)}
    method = "reml" if config.method == "blup" else config.method
    return config.model_copy(update={"model": model.model_copy(update=changes), "method": method})


def partial_model(whole: Prepared, kept: Flags, folder: Path) -> Prepared:
    """Relationships do not depend on the records' values, so they are those of the whole."""
    config, description = whole.config, whole.description
    random, levels = dict(config.model.random), {}
    for name, effect in zip(random, description.effects, strict=False):
        if effect.settings.relationship != "none":
            levels[name] = replace(effect.levels, codes=[one[kept] for one in effect.levels.codes])
        if effect.curve and (curve := effect.settings.curve) and curve.legendre:
            # Coefficients on another range would be other traits.
            ranged = curve.model_copy(update={"range": list(effect.curve.limits)})
            random[name] = effect.settings.model_copy(update={"curve": ranged})
    model = config.model.model_copy(update={"random": random})
    blup = config.blup.model_copy(update={"reliability": "none"})
    config = config.model_copy(update={"model": model, "index": None, "blup": blup})
    records = _kept_records(description.records, kept)
    return prepare_model(config, records, folder, Known(description.inheritance, levels))


def _kept_records(records: Records, kept: Flags) -> Records:
    response, traits, categories = records.response[kept], records.traits, {}
    for name, absent in zip(traits.names, np.isnan(response).all(axis=0), strict=True):
        if absent:
            raise InputError(f"no record of '{name}' is left. Hold out fewer, or others.")
    for trait, labels in traits.categories.items():
        categories[trait] = labels
        if traits.settings[trait].type == "ordinal":  # Some may be on held-out records only.
            seen = ~np.isnan(response[:, trait])
            present, response[seen, trait] = np.unique(response[seen, trait], return_inverse=True)
            categories[trait] = [labels[int(code)] for code in present]
    return replace(
        records,
        table=records.table.take(kept),
        traits=replace(traits, categories=categories),
        response=response,
        limits={trait: one[:, kept] for trait, one in records.limits.items()},
        animals={column: one[kept] for column, one in records.animals.items()},
    )
