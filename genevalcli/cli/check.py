"""The `geneval check` command."""

import json
from pathlib import Path

import click

from genevalcli.cli.options import FILE, output_option, quiet_option, set_option, threads_option
from genevalcli.cli.process import command_process


@click.command()
@click.argument("config", type=FILE)
@output_option
@set_option
@threads_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a job script to read.")
@quiet_option
def check(
    config: Path,
    output: str | None,
    overrides: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Check CONFIG and its data, and predict the memory and time of a run. Solves nothing."""
    with command_process(quiet):
        from genevalcli.checking import findings
        from genevalcli.checking.summary import summarise_check

        found = findings.check(config, output=output, overrides=overrides, threads=threads)
        if as_json:
            click.echo(json.dumps(found, indent=2))
        elif not quiet:
            click.echo(summarise_check(found))
