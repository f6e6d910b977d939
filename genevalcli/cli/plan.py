"""`geneval simulate CONFIG`: the options and the work that go with a user's own design."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from genevalcli.cli.options import FILE, set_option, threads_option
from genevalcli.errors import InputError

OWN = ("differences", "replicates", "overrides", "threads")
SHARED = ("config", "seed", "output", "quiet")


def design_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("config", type=FILE, required=False),
        click.option(
            "--difference", "differences", metavar="CONTRAST=SIZE", multiple=True,
            help="With CONFIG: the true size of a contrast, for its power. May be repeated.",
        ),
        click.option(
            "--replicates", type=int, help="With CONFIG: REML fits. Default: up to 200, if quick."
        ),
        set_option,
        threads_option,
    ]  # fmt: skip
    for option in reversed(options):
        command = option(command)
    return command


def take_design(options: dict[str, Any]) -> tuple[Path | None, dict[str, Any]]:
    """Take the config and its options out of a command's, and refuse those of the other kind."""
    context, config = click.get_current_context(), options.pop("config")
    for one in context.command.params:
        given = context.get_parameter_source(one.name or "") != ParameterSource.DEFAULT
        if given and one.name not in SHARED and (one.name in OWN) != bool(config):
            raise InputError(
                f"{one.opts[0]} is for a made-up population, and CONFIG gives your own. Remove it."
                if config
                else f"{one.opts[0]} is for your own design. Name its config."
            )
    return config, {name: options.pop(name) for name in OWN}


def simulate_design(
    config: Path, quiet: bool, differences: tuple[str, ...], **options: Any
) -> None:
    from genevalcli.planning import running

    sizes = {}
    for text in differences:
        name, _, size = text.rpartition("=")
        try:
            sizes[name.strip()] = float(size)
        except ValueError:
            raise InputError(f"--difference {text}: give CONTRAST=SIZE, as in diet=2.5.") from None
    findings = running.simulate_design(config, differences=sizes, **options)
    if not quiet:
        click.echo(findings)
