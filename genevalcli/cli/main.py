"""The `geneval` command."""

import sys
from pathlib import Path

import click

from genevalcli.cli.process import UNCONVERGED, command_process
from genevalcli.errors import InputError
from genevalcli.version import VERSION

quiet_option = click.option(
    "--quiet", "-q", is_flag=True, help="Print nothing unless the run fails."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="geneval")
def main() -> None:
    """Genetic evaluation: breeding values and variance components from one config file."""


@main.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--output", "-o", metavar="DIR", help="Results folder, in place of the config's.")
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True,
    help="Change one setting, such as gibbs.chains=2. May be repeated.",
)  # fmt: skip
@click.option("--threads", type=click.IntRange(1), help="Default: every core that is granted.")
@click.option("--resume", is_flag=True, hidden=True)
@quiet_option
def run(
    config: Path,
    output: str | None,
    overrides: tuple[str, ...],
    threads: int | None,
    resume: bool,
    quiet: bool,
) -> None:
    """Run the evaluation that CONFIG describes."""
    with command_process(quiet):
        if resume:
            raise InputError("--resume is not available in this version of geneval.")
        from genevalcli import evaluation

        results = evaluation.run(config, output=output, overrides=overrides, threads=threads)
        if not quiet:
            click.echo(results)
    if not results.converged:
        reasons = " ".join(results.run["warnings"])
        click.echo(f"Not converged. {reasons} This run's files are in {results.folder}.", err=True)
        sys.exit(UNCONVERGED)


@main.command()
@click.option("--animals", type=click.IntRange(100, 100_000_000), default=3000, show_default=True)
@click.option("--years", type=click.IntRange(2, 1000), default=10, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), default="simulated", show_default=True,
    metavar="DIR",
)  # fmt: skip
@click.option("--force", is_flag=True, help="Overwrite files that are already there.")
@quiet_option
def simulate(animals: int, years: int, seed: int, output: Path, force: bool, quiet: bool) -> None:
    """Make a selected population with known breeding values, and a config for it."""
    with command_process(quiet):
        from genevalcli.simulation.files import write_population

        config = write_population(output, animals=animals, years=years, seed=seed, force=force)
        if not quiet:
            click.echo(f"Wrote {animals:,} animals to {output}. Next: geneval run {config}")
