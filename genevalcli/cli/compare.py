"""The `geneval compare` command."""

from pathlib import Path

import click

from genevalcli.cli.process import command_process


@click.command()
@click.argument("folders", metavar="DIR DIR...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--csv", is_flag=True, help="Print CSV at full precision, for a script to read.")
def compare(folders: tuple[Path, ...], csv: bool) -> None:
    """Compare models fitted to the same records: likelihood-ratio tests, AIC and BIC."""
    with command_process(quiet=False):
        from genevalcli.inference.comparison import compare_fits, comparison_text

        click.echo(comparison_text(compare_fits(folders), csv), nl=False)
