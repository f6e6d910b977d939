"""From a file or a dict to a checked config."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from genevalcli.config.conflicts import conflicts
from genevalcli.config.document import Document
from genevalcli.config.faults import explain
from genevalcli.config.schema import Config
from genevalcli.errors import InputError, SettingError, listing

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    document: Document
    file: Path | None

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self.file.parent if self.file else Path()

    def require_evaluation(self, command: str) -> None:
        if self.config.method == "qtl":
            raise InputError(
                f"{self.document.where(('method',))}: `geneval {command}` is for evaluations, and "
                "a QTL scan gives no breeding values or variances. Use blup, reml or gibbs."
            )
        if self.config.model.major_gene:
            raise InputError(
                f"{self.document.where(('model', 'major_gene'))}: `geneval {command}` works "
                "through the linear equations, which have no major gene. Remove `major_gene`."
            )

    @contextmanager
    def with_lines(self) -> Iterator[None]:
        """Give the line of any setting that is found at fault inside."""
        try:
            yield
        except SettingError as error:
            raise InputError(f"{self.document.where(error.key)}: {error}") from None


def load_config(source: ConfigLike, assignments: Sequence[str] = ()) -> LoadedConfig:
    if isinstance(source, Mapping):
        file, document = None, Document("config", _copy(source))
    else:
        file = Path(source)
        document = Document.read(file)
    for assignment in assignments:
        document.set(assignment)

    try:
        config = Config.model_validate(document.content)
        faults = list(conflicts(config))
    except ValidationError as error:
        faults = explain(error)
    if faults:
        lines = [f"{document.where(key)}: {message}" for key, message in faults]
        raise InputError(listing(lines, separator="\n"))
    return LoadedConfig(config, document, file)


def _copy(value: Any) -> Any:
    """Copy the containers, so that `--set` leaves the caller's dict alone, but no DataFrame."""
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
