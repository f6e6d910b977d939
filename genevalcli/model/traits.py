"""The model's traits, of which one in the config may be split into several."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from genevalcli.config.schema import Trait
from genevalcli.errors import Key, SettingError, suggestion
from genevalcli.io.table import match_name


@dataclass(frozen=True)
class Traits:
    names: list[str]
    settings: list[Trait]  # of each; the parts of a split trait share theirs
    categories: dict[int, list[str]] = field(default_factory=dict)  # by categorical trait

    @property
    def columns(self) -> list[str]:
        """Each one's name in the config."""
        return [one.name for one in self.settings]

    def __len__(self) -> int:
        return len(self.names)

    def select(self, wanted: Sequence[str] | None, key: Key) -> list[int]:
        """The traits that a setting names, where the name of a split trait means all its parts."""
        if wanted is None:
            return list(range(len(self)))
        if not wanted:
            raise SettingError(key, "`traits` is empty. List some, or remove the key.")
        known = list(dict.fromkeys(self.names + self.columns))
        for name in wanted:
            if match_name(name, known) is None:
                advice = suggestion(name, known)
                raise SettingError(key, f"'{name}' is not in `model.traits`. {advice}")
        chosen = {match_name(name, known) for name in wanted}
        return [at for at in range(len(self)) if {self.names[at], self.columns[at]} & chosen]
