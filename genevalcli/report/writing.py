"""The report's part in a run. Whatever goes wrong here costs the report, and never the results."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from genevalcli.config.schema import Config
from genevalcli.report.run import Run

REPORT = "report.html"

log = logging.getLogger(__name__)


@contextmanager
def spared(what: str, record: dict[str, Any]) -> Iterator[None]:
    """Turn a fault into one of the run's warnings."""
    try:
        yield
    except Exception as error:
        log.debug("%s", what, exc_info=True)
        cause = f"{type(error).__name__}: {error}"[:200]
        warning = f"{what} could not be made ({cause}). The results are not affected."
        if warning not in record["warnings"]:
            record["warnings"].append(warning)


def report_files(config: Config) -> tuple[list[str], list[str]]:
    """The report among the files that the config asks for, or among those added unasked."""
    files = [REPORT] * config.report
    return (files, []) if "report" in config.model_fields_set else ([], files)


def report_html(run: Run) -> str:
    from genevalcli.report.page import render

    return render(run)


def write_report(folder: Path, run: Run) -> list[str]:
    """Return the file's name, if it was written."""
    with spared(REPORT, run.record):
        (folder / REPORT).write_text(report_html(run), encoding="utf-8")
        return [REPORT]
    with suppress(OSError):
        (folder / REPORT).unlink()
    return []
