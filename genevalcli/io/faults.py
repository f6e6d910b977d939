"""Faults in a file, gathered so that one run names them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from genevalcli.errors import LISTED, InputError, SettingError, listing

SCREEN_LINES = 24
MAX_LISTED = 100_000


@dataclass(frozen=True)
class FaultKind:
    """Faults with one remedy. They are worded only when shown, since there may be millions."""

    cases: Sequence[Any]
    describe: Callable[[Any], str]
    remedy: str

    def lines(self, limit: int) -> list[str]:
        return [self.describe(case) for case in self.cases[:limit]]


class FileFaultsError(InputError):
    """Its message is a screenful, and `in_full` has the rest."""

    def __init__(self, kinds: Sequence[FaultKind]) -> None:
        self.kinds = kinds
        on_screen = kinds[: SCREEN_LINES // 3]
        each = min(LISTED, SCREEN_LINES // len(on_screen) - 2)
        parts = [
            listing(kind.lines(each), len(kind.cases), "\n") + "\n" + kind.remedy
            for kind in on_screen
        ]
        if unseen := sum(len(kind.cases) for kind in kinds[len(on_screen) :]):
            parts.append(f"There are {unseen:,} more faults of other kinds.")
        self.shortened = bool(unseen) or any(len(kind.cases) > each for kind in kinds)
        super().__init__("\n".join(part.strip() for part in parts))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)  # The wording functions cannot cross processes.

    def in_full(self) -> Iterator[str]:
        for kind in self.kinds:
            yield from kind.lines(MAX_LISTED)
            if len(kind.cases) > MAX_LISTED:
                yield f"and {len(kind.cases) - MAX_LISTED:,} more"
            yield kind.remedy


def refuse(cases: Sequence[Any], describe: Callable[[Any], str], remedy: str) -> None:
    """Stop if there are any cases."""
    if len(cases):
        raise FileFaultsError([FaultKind(cases, describe, remedy)])


class Faults:
    """Runs checks one after another, and on leaving its block raises all that they found."""

    def __init__(self) -> None:
        self._kinds: list[FaultKind] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except SettingError:
            raise
        except InputError as error:
            self._add(error)

    def check(self, function: Callable[..., object], *arguments: Any) -> None:
        with self.noted():
            function(*arguments)

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._kinds or isinstance(error, SettingError):
            return
        if isinstance(error, InputError):
            self._add(error)
        elif error is not None:
            return
        raise FileFaultsError(self._kinds) from None

    def _add(self, error: InputError) -> None:
        whole = [FaultKind([str(error)], str, "")]
        self._kinds += error.kinds if isinstance(error, FileFaultsError) else whole
