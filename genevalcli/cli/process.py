"""How a command behaves as a process: its log, its signals and its exit status."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from genevalcli.errors import ConvergenceWarning, InputError

FAILED = 1
BAD_INPUT = 2
UNCONVERGED = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def command_process(quiet: bool) -> Iterator[None]:
    """Turn every failure inside into one message and the documented exit status."""
    # Imports make many objects and no garbage, and collecting as they go costs a tenth of a second.
    gc.set_threshold(1_000_000)
    log = logging.getLogger("genevalcli")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    warnings.simplefilter("ignore", ConvergenceWarning)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        yield
    except InputError as error:
        _exit(f"Error: {error}", BAD_INPUT)
    except _Stopped as stop:
        _exit(f"Stopped by {stop.signal.name}. Earlier results are unchanged.", 128 + stop.signal)
    except MemoryError:
        _exit("Error: out of memory.", FAILED)
    except OSError as error:
        _exit(f"Error: {error}", FAILED)
    except Exception as error:
        if os.environ.get("GENEVAL_DEBUG"):
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        _exit(f"Error: geneval failed ({cause}). Set GENEVAL_DEBUG=1 to see where.", FAILED)
    finally:
        gc.freeze()  # Spares the interpreter a last collection on its way out.


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def _exit(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)
