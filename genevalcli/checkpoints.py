"""How long work hands over its state, and gets it back, without knowing of files."""

from collections.abc import Callable, Mapping

import numpy as np

# Numbers and arrays of numbers. What is restored holds arrays only, so a number has no axes.
State = Mapping[str, np.ndarray | float]
Restored = Mapping[str, np.ndarray]


class Checkpoints:
    """This one keeps nothing. Parts, such as chains, are saved independently of each other."""

    def restored(self, part: str) -> Restored | None:
        """The state that a part is to go on from. It is handed out once."""
        return None

    def offer(self, part: str, state: Callable[[], State], insist: bool = False) -> None:
        """Call this wherever a part could be resumed, from any thread.

        `state` is called at once or not at all, and always with `insist`. Its arrays may be
        written out much later, so nothing may change them afterwards.
        """

    def keep(self) -> None:
        """The work is ending unfinished, so what was offered is to outlast the run."""


NO_CHECKPOINTS = Checkpoints()
