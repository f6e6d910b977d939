"""The model on the records that are kept. It is built from them alone, as a run would build it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from genevalcli.compiled import Flags
from genevalcli.errors import InputError
from genevalcli.model.building import Known
from genevalcli.model.records import Records
from genevalcli.preparation import Prepared, prepare_model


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
