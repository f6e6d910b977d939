"""The faults that do not fit on the screen."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from genevalcli.errors import InputError
from genevalcli.io.faults import FileFaultsError


@contextmanager
def long_lists_in_a_file() -> Iterator[None]:
    """The file is a new temporary one, since a refused run must change nothing of the user's."""
    try:
        yield
    except FileFaultsError as error:
        if not error.shortened:
            raise
        try:
            with tempfile.NamedTemporaryFile(
                "w", encoding="utf-8", errors="replace", prefix="geneval-faults-", suffix=".txt",
                delete=False,
            ) as file:  # fmt: skip
                file.writelines(f"{line}\n" for line in error.in_full() if line)
        except OSError:
            raise error from None
        raise InputError(f"{error}\nThe full list is in {file.name}.") from None
