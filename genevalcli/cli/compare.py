"""The `geneval compare` command."""

from pathlib import Path

import click

from genevalcli.cli.options import FILE, csv_option, threads_option
from genevalcli.cli.process import command_process
from genevalcli.errors import InputError


@click.command()
@click.argument("folders", metavar="DIR DIR...", nargs=-1, type=FILE)
@csv_option
@click.option(
    "--average", type=FILE, metavar="FILE",
    help="For Gibbs runs: write breeding values averaged over the models.",
)  # fmt: skip
@threads_option
def compare(
    folders: tuple[Path, ...], csv: bool, average: Path | None, threads: int | None
) -> None:
    """Compare models fitted to the same records.

    For REML: likelihood-ratio tests, AIC and BIC. For Gibbs: Bayes factors, leave-one-out scores
    and DIC.
    """
    with command_process(quiet=False):
        from genevalcli.inference.comparison import compare_fits, comparison_text
        from genevalcli.inference.posterior.stored import method_of

        if len(folders) > 1 and set(map(method_of, folders)) == {"gibbs"}:
            _compare_posteriors(folders, csv, average, threads)
        elif average:
            raise InputError("--average needs two or more runs, all with `method: gibbs`.")
        else:
            click.echo(comparison_text(compare_fits(folders), csv), nl=False)


def _compare_posteriors(
    folders: tuple[Path, ...], csv: bool, average: Path | None, threads: int | None
) -> None:
    from genevalcli.inference.comparison import comparison_text
    from genevalcli.inference.posterior.comparison import Comparison
    from genevalcli.io.output import write_csv
    from genevalcli.machine import available_threads, using_threads

    if average and (average.exists() or not average.parent.is_dir()):
        raise InputError(f"--average {average}: name a new file, in a folder that exists.")
    with using_threads(threads or available_threads()):
        comparison = Comparison(folders)
    if average:
        write_csv(average, comparison.averaged())
    for note in comparison.notes if csv else ():
        click.echo(note, err=True)
    click.echo(comparison_text(comparison.table, True) if csv else comparison.text(), nl=False)
