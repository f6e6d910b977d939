"""The `geneval validate` command."""

from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, quiet_option, set_option, threads_option
from genevalcli.cli.process import UNCONVERGED, command_process, fail


@click.command()
@click.argument("config", type=FILE)
@click.option("--time", metavar="COLUMN", help="The records' years or dates, or `birth`.")
@click.option("--cutoff", metavar="YEAR", help="The first year or date to hold out.")
@click.option("--folds", metavar="K|COLUMN", help="A number of random folds, or their column.")
@click.option(
    "--by", metavar="UNIT",
    help="What stays together in a random fold: animal (default), record, family or a column.",
)  # fmt: skip
@click.option(
    "--focal", metavar="KIND|FILE",
    help="The animals to judge on: young, recorded, sires, genotyped, or a file of IDs.",
)  # fmt: skip
@click.option(
    "--keep-variances", is_flag=True,
    help="Use `model.variances` even if they were estimated from the held-out records.",
)  # fmt: skip
@click.option("--replicates", type=int, help="Simulated sets behind the intervals. Default: 100.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option(
    "--output", "-o", type=click.Path(), metavar="DIR",
    help="Default: the config's, with .validation added.",
)  # fmt: skip
@set_option
@threads_option
@quiet_option
def validate(config: Path, folds: str | None, quiet: bool, **options: Any) -> None:
    """Test the evaluation that CONFIG describes on records that it has not seen.

    By default the latest fifth of the records is held out. With --folds or --by, each fold is in
    turn.
    """
    with command_process(quiet):
        from genevalcli.validation import running

        number = int(folds) if folds and folds.lstrip("-").isdecimal() else folds
        findings = running.validate(config, folds=number, **options)
        if not quiet:
            click.echo(findings)
    if not findings.converged:
        fail(f"Not converged. {' '.join(findings.run['warnings'])}", UNCONVERGED)
