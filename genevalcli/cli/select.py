"""The `geneval select` command."""

from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, quiet_option, threads_option
from genevalcli.cli.process import command_process


@click.command()
@click.argument("results", metavar="DIR", type=FILE)
@click.option(
    "--candidates", type=FILE, metavar="FILE",
    help="Their IDs and, if wanted, sex, min_matings and max_matings.",
)  # fmt: skip
@click.option(
    "--born", type=int, metavar="YEAR", multiple=True,
    help="Take the animals born in this year. May be repeated.",
)  # fmt: skip
@click.option("--merit", metavar="NAME", help="Default: the run's index, or its only trait.")
@click.option(
    "--better", type=click.Choice(["higher", "lower"]), default="higher", show_default=True
)
@click.option("--rate", type=float, help="Of inbreeding, per generation.  [default: 0.01]")
@click.option("--coancestry", type=float, help="The most that is allowed, in place of --rate.")
@click.option("--matings", type=int, help="Default: one for each female candidate.")
@click.option("--max-per-sire", type=int, help="The most matings of one sire.")
@click.option(
    "--max-per-dam", type=int,
    help="The most matings of one dam. Default: the most mates that any has had in a year.",
)  # fmt: skip
@click.option("--max-per-pair", type=int, help="The most matings of one pair.")
@click.option("--max-sires", type=int, help="The most sires to use.")
@click.option("--max-dams", type=int, help="The most dams to use.")
@click.option(
    "--max-inbreeding", type=float,
    help="Avoid pairs whose progeny are more inbred. Default: that of half sibs is avoided.",
)  # fmt: skip
@click.option(
    "--relationship", type=click.Choice(["pedigree", "genomic"]),
    help="Default: genomic if the run was.",
)  # fmt: skip
@click.option("--config", type=FILE, metavar="FILE", help="The run's, if its inputs have moved.")
@click.option("--output", "-o", type=FILE, default="selection", show_default=True, metavar="DIR")
@threads_option
@quiet_option
def select(results: Path, quiet: bool, **options: Any) -> None:
    """Choose parents from the evaluation in DIR by optimal contributions, and pair them."""
    with command_process(quiet):
        from genevalcli.selection import selecting

        found = selecting.select(results, **options)
        if not quiet:
            click.echo(found.summary)
