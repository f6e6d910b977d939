"""The `geneval import` commands."""

from pathlib import Path

import click

from genevalcli.cli.options import FILE
from genevalcli.cli.process import command_process
from genevalcli.errors import InputError


@click.group("import")
def import_from() -> None:
    """Turn another program's settings into a config."""


@import_from.command()
@click.argument("file", type=FILE)
@click.option("--solutions", is_flag=True, help="Have the run write a `solutions` file too.")
@click.option(
    "--output", "-o", type=FILE, metavar="FILE",
    help="Write the config to this new file, with paths that start from it.",
)  # fmt: skip
def blupf90(file: Path, solutions: bool, output: Path | None) -> None:
    """Print the config that fits the model of a RENUMF90 or BLUPF90 parameter FILE."""
    with command_process(quiet=False):
        from genevalcli.blupf90.importing import import_blupf90

        if output and (output.exists() or not output.parent.is_dir()):
            raise InputError(f"--output {output}: name a new file, in a folder that exists.")
        imported = import_blupf90(file, solutions=solutions)
        if output:
            output.write_text(imported.text(output.parent), encoding="utf-8")
            click.echo(f"Wrote {output}. Read its comments, and then: geneval run {output}")
        else:
            click.echo(imported.text().encode(), nl=False)
