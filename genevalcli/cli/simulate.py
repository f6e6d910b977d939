"""The `geneval simulate` command."""

from pathlib import Path
from typing import Any

import click

from genevalcli.cli.options import FILE, quiet_option
from genevalcli.cli.plan import design_options, simulate_design, take_design
from genevalcli.cli.process import command_process
from genevalcli.errors import InputError

ANIMALS, YEARS = 3000, 10
CROSSES = ["backcross", "f2"]
SCENARIOS = ["flock", "beef", "dairy", "pigs", "trees", "growth", "lactation", "major-gene"]
SCENARIOS += CROSSES


@click.command()
@click.option(
    "--scenario", type=click.Choice(SCENARIOS), default="flock", show_default=True,
)  # fmt: skip
@click.option(
    "--animals",
    type=click.IntRange(100, 100_000_000),
    help=f"Default: {ANIMALS}, or 300 in a cross.",
)
@click.option("--years", type=click.IntRange(2, 1000), help=f"Default: {YEARS}.")
@click.option("--markers", type=click.IntRange(10, 10_000_000), help="Write genotypes too.")
@click.option("--genotyped", type=click.IntRange(10), help="Default: a fifth, or all of a cross.")
@click.option(
    "--chromosomes",
    type=click.IntRange(1, 200),
    help="Of a Morgan each. Default: 30, or 10 in a cross.",
)
@click.option("--qtl", type=click.IntRange(1, 100_000), help="Default: 1500, or 3 in a cross.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option(
    "--output", "-o", type=FILE, default="simulated", show_default=True,
    metavar="DIR",
)  # fmt: skip
@click.option("--force", is_flag=True, help="Overwrite files that are already there.")
@design_options
@quiet_option
def simulate(
    scenario: str,
    animals: int | None,
    years: int | None,
    seed: int,
    output: Path,
    force: bool,
    quiet: bool,
    **genomic: Any,
) -> None:
    """Make a selected population with known breeding values, and a config for it.

    With CONFIG, simulate records on its own design instead, and show the standard errors, power
    and accuracy that the design would give.
    """
    with command_process(quiet):
        design, options = take_design(genomic)
        if design:
            simulate_design(design, quiet, seed=seed, output=output, **options)
            return
        from genevalcli.simulation.files import Panel, write_cross, write_population

        given = {name: one for name, one in genomic.items() if one}
        if scenario in CROSSES:
            from genevalcli.simulation.crosses import CrossDesign

            if years:
                raise InputError("A cross is one generation. Remove --years.")
            cross = CrossDesign(animals or CrossDesign.animals, **given)
            animals = cross.animals
            config = write_cross(output, scenario=scenario, seed=seed, force=force, design=cross)
        else:
            animals = animals or ANIMALS
            if given and "markers" not in given:
                raise InputError(
                    f"--{min(given)} goes with --markers. Add it, as in --markers 5000."
                )
            config = write_population(
                output,
                scenario=scenario,
                animals=animals,
                years=years or YEARS,
                seed=seed,
                force=force,
                panel=Panel(**given) if given else None,
            )
        if not quiet:
            click.echo(f"Wrote {animals:,} animals to {output}. Next: geneval run {config}")
