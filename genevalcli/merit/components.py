"""The components of breeding_values.csv, by the names that follow `ebv_`."""

from genevalcli.errors import Key, SettingError, suggestion
from genevalcli.io.table import match_name
from genevalcli.model.building import Description
from genevalcli.results.effect_tables import column_prefixes


def components(description: Description) -> dict[str, tuple[int, int]]:
    """Each one's effect, and its row of that effect's outputs."""
    return {
        prefix + output: (at, row)
        for at, prefix in column_prefixes(description).items()
        for row, output in enumerate(description.effects[at].outputs)
    }


def named(name: str, known: list[str], key: Key) -> str:
    if (found := match_name(name, known)) is None:
        raise SettingError(key, f"there is no breeding value '{name}'. {suggestion(name, known)}")
    return found
