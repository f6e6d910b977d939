"""The `geneval pedigree` command."""

from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, quiet_option
from genevalcli.cli.process import command_process


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--output", "-o", type=FILE, default="pedigree_results", show_default=True, metavar="DIR"
)
@click.option("--inverse", is_flag=True, help="Write A-inverse too.")
@click.option("--relationships", type=FILE, metavar="FILE", help="Write A for the animals in FILE.")
@click.option("--prune", type=FILE, metavar="FILE", help="Keep FILE's animals and their ancestors.")
@click.option("--generations", type=click.IntRange(0), help="With --prune: how far back to go.")
@click.option("--animal", metavar="COLUMN", help="Default: by header, else the first column.")
@click.option("--sire", metavar="COLUMN", help="Default: by header, else the second column.")
@click.option("--dam", metavar="COLUMN", help="Default: by header, else the third column.")
@click.option("--born", metavar="COLUMN", help="Years or dates of birth.")
@click.option("--unknown", metavar="CODE", multiple=True, help="A further code for unknown.")
@click.option("--monoecious", is_flag=True, help="Let one individual be both sire and dam.")
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True,
    help="A key of a config's `pedigree`, such as dates=day-first. May be repeated.",
)  # fmt: skip
@quiet_option
def pedigree(
    file: Path,
    output: Path,
    inverse: bool,
    relationships: Path | None,
    prune: Path | None,
    generations: int | None,
    overrides: tuple[str, ...],
    quiet: bool,
    **keys: Any,
) -> None:
    """Check and sort the pedigree in FILE, and write its inbreeding and depth."""
    with command_process(quiet):
        from genevalcli.pedigree_analysis.running import Request, analyse, pedigree_settings

        request = Request(inverse, relationships, prune, generations)
        summary = analyse(pedigree_settings(file, keys, overrides), request, output)
        if not quiet:
            click.echo(summary)
