"""The options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(path_type=Path)

quiet_option = click.option(
    "--quiet", "-q", is_flag=True, help="Print nothing unless the run fails."
)
output_option = click.option(
    "--output", "-o", type=click.Path(), metavar="DIR",
    help="Results folder, in place of the config's.",
)  # fmt: skip
set_option = click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True,
    help="Change one setting, such as gibbs.chains=2. May be repeated.",
)  # fmt: skip
threads_option = click.option(
    "--threads", type=click.IntRange(1), help="Default: every core that is granted."
)
csv_option = click.option(
    "--csv", is_flag=True, help="Print CSV at full precision, for a script to read."
)
