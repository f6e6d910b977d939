"""What every kind of run says of its ending, its inputs and its records."""

import platform
import sys
from typing import Any

import pyarrow as pa

from genevalcli.compiled import Flags2
from genevalcli.config.schema import Config
from genevalcli.model.records import Records
from genevalcli.version import VERSION

FORMAT_VERSION = 1
LIBRARIES = ("numpy", "scipy", "numba", "pyarrow")
_TEXT = pa.string()
NOTES = pa.schema(
    {"file": _TEXT, "line": pa.int64(), "trait": _TEXT, "action": _TEXT, "reason": _TEXT}
)


def ending(config: Config, converged: bool) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "status": "converged" if converged else "unconverged",
        "method": config.method,
        "converged": converged,
    }


def inputs_record(config: Config, checksums: dict[str, str]) -> dict[str, Any]:
    """The settings and the files that went in."""
    return {
        "config": config.model_dump(mode="json", fallback=lambda _: "(DataFrame)"),
        "checksums": {name: f"sha256:{digest}" for name, digest in checksums.items()},
    }


def provenance(config: Config, checksums: dict[str, str]) -> dict[str, Any]:
    return {
        **inputs_record(config, checksums),
        "versions": {"geneval": VERSION, "python": platform.python_version()}
        | {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules},
    }


def record_counts(records: Records, observed: Flags2) -> dict[str, Any]:
    """`observed` is by record used and trait."""
    return {
        "records_read": records.rows_read,
        "records_used": len(observed),
        "records_dropped": records.rows_read - len(observed),
        "observations": dict(zip(records.traits.names, observed.sum(axis=0).tolist(), strict=True)),
        "notes": [
            {
                "action": one.action,
                "reason": one.reason,
                "trait": one.trait,
                "records": len(one.lines),
            }
            for one in records.notes
        ],
    }


def record_notes(records: Records) -> pa.Table:
    parts = [NOTES.empty_table()]
    for note in records.notes:
        file, *rest = (
            pa.repeat(pa.scalar(text, _TEXT), len(note.lines))
            for text in (note.file, note.trait, note.action, note.reason)
        )
        parts.append(pa.table([file, note.lines, *rest], schema=NOTES))
    return pa.concat_tables(parts)
