"""The `geneval predict` command."""

from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, quiet_option, threads_option
from genevalcli.cli.process import command_process


@click.command()
@click.argument("results", type=FILE)
@click.argument("genotypes", type=FILE)
@click.option("--pedigree", type=FILE, metavar="FILE", help="Parents of animals new to the run.")
@click.option("--map", metavar="FILE", help="Names for markers that the file only numbers.")
@click.option("--coding", type=click.Choice(["0/1/2", "0/1", "-1/0/1"]), help="Default: the run's.")
@click.option("--missing", metavar="CODE", multiple=True, help="For no call. Default: the run's.")
@click.option("--call-rate", type=click.FloatRange(0, 1), help="The least. Default: the run's.")
@click.option("--animal", metavar="COLUMN", help="The column of IDs in a table.")
@click.option("--sheet", metavar="NAME", help="Of a workbook.")
@click.option(
    "--verbatim", is_flag=True, default=None, help="Take odd IDs and codings as they are."
)
@click.option("--any-frequencies", is_flag=True, help="Allow allele frequencies unlike the run's.")
@click.option("--output", "-o", type=FILE, default="predictions", show_default=True, metavar="DIR")
@threads_option
@quiet_option
def predict(results: Path, genotypes: Path, quiet: bool, **options: Any) -> None:
    """Score the animals in GENOTYPES with the marker effects of the run in RESULTS."""
    with command_process(quiet):
        from genevalcli.prediction import scoring

        given = {name: one for name, one in options.items() if one not in (None, ())}
        found = scoring.predict(results, genotypes, **given)
        if not quiet:
            click.echo(found.summary)
