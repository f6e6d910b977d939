"""From a file or a dict to a checked config."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from genevalcli.config.document import Document
from genevalcli.config.faults import explain, not_built
from genevalcli.config.schema import Config
from genevalcli.errors import InputError, Key, SettingError, listing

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

    if isinstance(document.content.get("data"), list):
        raise InputError(f"{document.where(('data',))}: {not_built('A list of data files')}")
    try:
        config = Config.model_validate(document.content)
        faults = list(_conflicts(config))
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


def _conflicts(config: Config) -> Iterator[tuple[Key, str]]:
    """Settings that are each valid but do not go together."""
    if config.report:
        yield ("report",), not_built("`report: true`")
    if config.pedigree and not config.pedigree.inbreeding:
        yield ("pedigree", "inbreeding"), not_built("`pedigree.inbreeding: false`")

    related = [name for name, one in config.model.random.items() if one.relationship == "pedigree"]
    if related and not config.pedigree:
        yield (
            ("model", "random", related[0], "relationship"),
            f"the effect '{related[0]}' needs a pedigree. Add `pedigree: FILE`.",
        )
    if config.pedigree and not related:
        yield (
            ("pedigree",),
            "no effect uses the pedigree, so the animals would be taken as unrelated. Add "
            "`relationship: pedigree` to the genetic effect, or remove `pedigree`.",
        )
    for name in config.model.random:
        if name.lower() in ("residual", "phenotypic"):
            yield ("model", "random", name), f"'{name}' has a meaning in the results. Rename it."

    if (config.blup.solver, config.blup.reliability) == ("pcg", "exact"):
        yield (
            ("blup", "reliability"),
            "exact reliabilities need the direct solver. Use `solver: auto`, or "
            "`reliability: none`.",
        )
    gibbs = config.gibbs
    if gibbs.iterations:
        burn_in = gibbs.iterations // 10 if gibbs.burn_in is None else gibbs.burn_in
        if (gibbs.iterations - burn_in) // gibbs.thin < 4:
            yield (
                ("gibbs", "iterations"),
                f"{gibbs.iterations} iterations, with {burn_in} of burn-in and one in "
                f"{gibbs.thin} kept, leave under 4 draws. Raise `iterations`, which includes "
                "the burn-in.",
            )
