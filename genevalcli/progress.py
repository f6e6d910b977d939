"""Progress of long work: a bar on a terminal, and occasional log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 10

log = logging.getLogger(__name__)

Report = Callable[[int, str], None]


@contextmanager
def progress(label: str, total: int | None = None, every_step: bool = False) -> Iterator[Report]:
    """Yield a function that takes the number of steps done and a remark."""
    if log.isEnabledFor(logging.INFO) and sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(desc=label, total=total, leave=False, dynamic_ncols=True) as bar:

            def draw(done: int, remark: str) -> None:
                bar.set_postfix_str(remark, refresh=False)
                bar.update(done - bar.n)

            yield draw
        return

    last = time.monotonic()

    def write(done: int, remark: str) -> None:
        nonlocal last
        if every_step or time.monotonic() - last > SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            steps = f"{done:,} of {total:,}" if total else f"{done:,}"
            log.info("%s %s%s", label, steps, remark and f": {remark}")

    yield write
