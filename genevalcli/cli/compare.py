"""The `geneval compare` command."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, csv_option, threads_option
from genevalcli.cli.process import command_process, fail
from genevalcli.errors import InputError

HELD_BACK = 4
AS_RELEASES = (
    "These are not REML or Gibbs fits of the same records, so they are compared as releases and "
    "not as models."
)


@click.command()
@click.argument("folders", metavar="DIR DIR...", nargs=-1, type=FILE)
@csv_option
@click.option(
    "--average", type=FILE, metavar="FILE",
    help="For Gibbs runs: write breeding values averaged over the models.",
)  # fmt: skip
@click.option(
    "--evaluations/--models", default=None,
    help="What to compare. Default: models if they were fitted to the same records or files.",
)  # fmt: skip
@click.option("--trait", "traits", metavar="NAME", multiple=True, help="May be repeated.")
@click.option("--top", type=int, metavar="N", help="The animals on top. Default: 100.")
@click.option("--min-correlation", type=float, metavar="R")
@click.option("--max-regression-error", type=float, metavar="B", help="Its distance from 1.")
@click.option("--max-base-change", type=float, metavar="SD", help="In genetic SDs.")
@click.option("--min-top-overlap", type=float, metavar="SHARE")
@click.option("--max-moved", type=int, metavar="N", help="Animals that moved unexpectedly far.")
@click.option("--max-gone", type=int, metavar="N", help="Animals that lost their value.")
@click.option(
    "--max-records-lost", type=float, metavar="SHARE",
    help="Of a trait's records. Default: 0.05, if any limit is given.",
)  # fmt: skip
@click.option("--output", "-o", type=FILE, metavar="DIR", help="Write the evaluations' tables.")
@threads_option
def compare(
    folders: tuple[Path, ...],
    csv: bool,
    average: Path | None,
    evaluations: bool | None,
    threads: int | None,
    **options: Any,
) -> None:
    """Compare models fitted to the same records, or a new evaluation with the one before.

    For REML models: likelihood-ratio tests, AIC and BIC. For Gibbs: Bayes factors, leave-one-out
    scores and DIC.

    For evaluations, OLD and then NEW: correlation, regression, change of base, and the animals that
    moved. If a limit is broken or cannot be evaluated, the exit status is 4.
    """
    with command_process(quiet=False):
        from genevalcli.inference.comparison import compare_fits, comparison_text, is_next_release
        from genevalcli.results.finished import FinishedRun, read_record

        options = {name: one for name, one in options.items() if one not in (None, ())}
        if (options or evaluations) and (evaluations is False or average or len(folders) != 2):
            raise InputError(
                "Limits, --trait, --top and --output are for two evaluations, OLD and NEW. They do "
                "not go with --models, --average or another number of folders."
            )
        if evaluations is None and len(folders) == 2 and not average:
            evaluations = bool(options) or is_next_release(*map(FinishedRun.open, folders))
            if evaluations and not options:
                click.echo(AS_RELEASES, err=True)
        if evaluations:
            _compare_evaluations(folders, csv, options | {"threads": threads})
        elif len(folders) > 1 and {read_record(one)["method"] for one in folders} == {"gibbs"}:
            _compare_posteriors(folders, csv, average, threads)
        elif average:
            raise InputError("--average needs two or more runs, all with `method: gibbs`.")
        else:
            click.echo(comparison_text(compare_fits(folders), csv), nl=False)


def _compare_evaluations(folders: tuple[Path, ...], csv: bool, options: dict[str, Any]) -> None:
    from genevalcli.inference.comparison import comparison_text
    from genevalcli.releases import comparing

    findings = comparing.compare(*folders, **options)
    with suppress(BrokenPipeError):  # The status must still hold back the release.
        for warning in findings.run["warnings"] if csv else ():
            click.echo(f"Warning: {warning}", err=True)
        text = comparison_text(findings.arrow("comparison"), True) if csv else f"{findings}\n"
        click.echo(text, nl=False)
    if findings.run["broken"]:
        fail(f"Held back. {' '.join(findings.run['broken'])}", HELD_BACK)


def _compare_posteriors(
    folders: tuple[Path, ...], csv: bool, average: Path | None, threads: int | None
) -> None:
    from genevalcli.inference.comparison import comparison_text
    from genevalcli.inference.posterior.comparison import Comparison
    from genevalcli.io.output import write_csv
    from genevalcli.jobs import thread_limit

    if average and (average.exists() or not average.parent.is_dir()):
        raise InputError(f"--average {average}: name a new file, in a folder that exists.")
    with thread_limit(threads):
        comparison = Comparison(folders)
    if average:
        write_csv(average, comparison.averaged())
    for note in comparison.notes if csv else ():
        click.echo(note, err=True)
    click.echo(comparison_text(comparison.table, True) if csv else comparison.text(), nl=False)
