"""The `geneval init` command."""

from pathlib import Path

import click

from genevalcli.cli.options import FILE, quiet_option
from genevalcli.cli.process import command_process


@click.command()
@click.argument("files", nargs=-1, type=FILE)
@click.option("--pedigree", type=FILE, metavar="FILE", help="The pedigree.")
@click.option("--data", type=FILE, metavar="FILE", help="The records.")
@click.option("--trait", "traits", metavar="COLUMN", multiple=True, help="May be repeated.")
@click.option("--output", "-o", type=FILE, default="config.yaml", show_default=True, metavar="FILE")
@quiet_option
def init(
    files: tuple[Path, ...],
    pedigree: Path | None,
    data: Path | None,
    traits: tuple[str, ...],
    output: Path,
    quiet: bool,
) -> None:
    """Write a commented config for FILES, or for the tables in this folder."""
    with command_process(quiet):
        from genevalcli.starter.writing import remaining_fault, write_config

        text = write_config(output, files, pedigree, data, traits)
        if not quiet:
            click.echo(f"{text}\nWrote {output}. Check it, and then: geneval run {output}")
        if fault := remaining_fault(output):
            click.echo(f"Before it can run, mend this:\n{fault}", err=True)
