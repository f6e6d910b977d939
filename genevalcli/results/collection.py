"""What `genevalcli.run` returns."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from genevalcli.errors import InputError
from genevalcli.io.files import home_expanded

if TYPE_CHECKING:
    from pandas import DataFrame


class Results(Mapping[str, "DataFrame"]):
    """The tables of a run as DataFrames, by key or as attributes: `results.breeding_values`.

    `run` is the content of run.json, and `folder` is where the files went, if anywhere.
    """

    def __init__(
        self,
        tables: dict[str, pa.Table],
        run: dict[str, Any],
        folder: Path | None,
        draw: Callable[[], str] | None = None,
    ) -> None:
        self._tables, self.run, self.folder, self._draw = tables, run, folder, draw
        self._frames: dict[str, DataFrame] = {}

    @property
    def converged(self) -> bool:
        return bool(self.run["converged"])

    def report(self, path: str | os.PathLike[str] | None = None) -> str:
        """The text of report.html, which is also written to `path` if one is given."""
        if self._draw is None:
            raise InputError("Only the results of `genevalcli.run` have a report.")
        text = self._draw()
        if path is not None:
            home_expanded(path).write_text(text, encoding="utf-8")
        return text

    def __getitem__(self, name: str) -> "DataFrame":
        if name not in self._frames:
            self._frames[name] = self._tables[name].to_pandas()
        return self._frames[name]

    def __getattr__(self, name: str) -> "DataFrame":
        if name.startswith("_") or name not in self._tables:
            raise AttributeError(f"this run has no table '{name}'")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tables]

    def __repr__(self) -> str:
        if self.run["method"] == "qtl":
            from genevalcli.results.qtl_summary import summarise_scan

            return summarise_scan(self._tables, self.run, self.folder)
        from genevalcli.results.summary import summarise_run

        return summarise_run(self._tables, self.run, self.folder)
