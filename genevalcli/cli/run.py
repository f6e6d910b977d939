"""The `geneval run` command."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from genevalcli.cli.options import FILE, output_option, quiet_option, set_option, threads_option
from genevalcli.cli.process import UNCONVERGED, command_process, fail


@click.command()
@click.argument("config", type=FILE)
@output_option
@set_option
@threads_option
@click.option("--resume", is_flag=True, help="Go on from a stopped run's checkpoint, if any.")
@quiet_option
def run(
    config: Path,
    output: str | None,
    overrides: tuple[str, ...],
    threads: int | None,
    resume: bool,
    quiet: bool,
) -> None:
    """Run the evaluation that CONFIG describes."""
    with command_process(quiet), ExitStack() as launch:
        from genevalcli.cli.launch import joined
        from genevalcli.ranks import MpiRanks

        ranks = launch.enter_context(joined((Path.cwd(), config, output, overrides, resume)))
        _spare_pandas()  # First, as any module may make an Arrow array when it is imported.
        from genevalcli import jobs, running

        if isinstance(ranks, MpiRanks) and ranks.rank:
            import scipy.linalg  # noqa: F401 - the limit binds only what is imported.

            with jobs.thread_limit(threads):
                ranks.serve()
            return
        results = running.run(
            config, output=output, overrides=overrides, threads=threads, resume=resume
        )
        if not quiet:
            with suppress(BrokenPipeError):  # Only the closing summary is lost.
                click.echo(results)
    if not results.converged:
        reasons = " ".join(results.run["warnings"])
        fail(f"Not converged. {reasons} This run's files are in {results.folder}.", UNCONVERGED)


def _spare_pandas() -> None:
    """Arrow looks for pandas once. That takes a quarter second, and a command has no frames."""
    import pyarrow

    def hide(name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)

    finder: Any = SimpleNamespace(find_spec=hide)
    sys.meta_path.insert(0, finder)
    try:
        pyarrow.array([""])
    finally:
        sys.meta_path.remove(finder)
