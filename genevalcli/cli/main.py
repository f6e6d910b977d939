"""The `geneval` command."""

import json

import click

from genevalcli.cli.check import check
from genevalcli.cli.compare import compare
from genevalcli.cli.importing import import_from
from genevalcli.cli.init import init
from genevalcli.cli.pedigree import pedigree
from genevalcli.cli.predict import predict
from genevalcli.cli.process import command_process
from genevalcli.cli.reweight import reweight
from genevalcli.cli.run import run
from genevalcli.cli.select import select
from genevalcli.cli.simulate import simulate
from genevalcli.cli.validate import validate
from genevalcli.version import VERSION


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="geneval")
def main() -> None:
    """Genetic evaluation: breeding values and variance components from one config file."""


@main.command()
def schema() -> None:
    """Print the JSON schema of the config, for editors."""
    with command_process(quiet=True):
        from genevalcli.config.json_schema import json_schema

        click.echo(json.dumps(json_schema(), indent=2))


for command in (
    check, compare, import_from, init, pedigree, predict, reweight, run, select, simulate, validate,
):  # fmt: skip
    main.add_command(command)
