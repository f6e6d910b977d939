"""The `geneval reweight` command."""

from pathlib import Path

import click

from genevalcli.cli.options import FILE, csv_option
from genevalcli.cli.process import UNCONVERGED, command_process, fail
from genevalcli.errors import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=FILE)
@click.option(
    "--prior", "priors", metavar="EFFECT=PRIOR", multiple=True, required=True,
    help="As in a config, such as 'animal={scale: 30, df: 6}'. May be repeated.",
)  # fmt: skip
@csv_option
def reweight(folder: Path, priors: tuple[str, ...], csv: bool) -> None:
    """Show what other priors would make of the Gibbs run in DIR, without a new run."""
    with command_process(quiet=False):
        from genevalcli.config.document import Document
        from genevalcli.inference.comparison import comparison_text
        from genevalcli.inference.posterior import reweighting

        settings = {}
        for one in priors:
            effect, equals, text = (part.strip() for part in one.partition("="))
            if not (effect and equals) or effect in settings:
                raise InputError(
                    f"--prior {one}: give EFFECT=PRIOR, such as 'animal={{scale: 30, df: 6}}', "
                    "once for each effect."
                )
            document = Document("--prior", {})
            try:
                document.set(f"prior={text}")
            except InputError as error:
                raise InputError(str(error).replace("--set prior", f"--prior {effect}")) from None
            settings[effect] = document.content["prior"]
        found = reweighting.reweight(folder, settings)
        click.echo(comparison_text(found.table, csv, reweighting.FORMATS), nl=False)
        if not found.reliable:
            fail(found.verdict, UNCONVERGED)
        click.echo(found.verdict, err=csv)
