"""What must happen before the process ends on a signal.

The thread that does the work may be deep in a kernel, so another thread runs these steps and then
ends the process without waiting for it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A command that has put its results in place gets this long to end by itself.
GRACE_SECONDS = 3

Step = Callable[[], str | None]  # It may return a sentence for the user.

_steps: list[Step] = []
_gate = threading.RLock()
_grace_ends = 0.0


@contextmanager
def on_stop(step: Step) -> Iterator[None]:
    _steps.append(step)
    try:
        yield
    finally:
        with _gate:
            _steps.remove(step)


@contextmanager
def finishing() -> Iterator[None]:
    """Last, quick work, which a stop waits for. It never starts once a stop is under way."""
    global _grace_ends
    with _gate:
        yield
        _grace_ends = time.monotonic() + GRACE_SECONDS


def prepare_to_stop() -> list[str]:
    """Run the steps, innermost first. The gate stays shut, so the caller must end the process."""
    _gate.acquire()
    if (grace := _grace_ends - time.monotonic()) > 0:
        _gate.release()
        time.sleep(grace)
        _gate.acquire()
    return [sentence for step in _steps[::-1] if (sentence := step())]
