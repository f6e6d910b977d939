"""The files that a finished run read, found again and unchanged."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genevalcli.config.schema import Config
from genevalcli.errors import InputError
from genevalcli.model.records import Records, read_records

CHANGED = "its input files have changed"


def reread(record: Mapping[str, Any], folder: Path | None) -> tuple[Config, Records, Path]:
    """The run's config and records, and where the config's paths start."""
    if '"file": "(DataFrame)"' in json.dumps(record["config"]):
        raise InputError("it read a DataFrame")
    config, faults = Config.model_validate(record["config"]), list[InputError]()
    # Release 0.2.0 stored it under `posterior`.
    first = record.get("config_folder") or record.get("posterior", {}).get("config_folder", "")
    # The results may have been moved together with the inputs.
    for home in dict.fromkeys([Path(first), *(folder.resolve().parents[:2] if folder else ())]):
        try:
            records = read_records(config, home)
        except InputError as error:
            faults.append(error)
            continue
        if as_they_were(records.checksums, record):
            return config, records, home
        faults.insert(0, InputError(CHANGED))
    raise faults[0]


def as_they_were(checksums: Mapping[str, str], record: Mapping[str, Any]) -> bool:
    return {f"sha256:{one}" for one in checksums.values()} <= set(record["checksums"].values())
