"""How a command behaves as a process: its log, its signals and its exit status."""

import gc
import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from genevalcli.cli.faults import long_lists_in_a_file
from genevalcli.errors import ConvergenceWarning, InputError
from genevalcli.stopping import finishing, prepare_to_stop

FAILED = 1
BAD_INPUT = 2
UNCONVERGED = 3
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]

# While this process is one of several ranks, what takes its last message and exit status.
end_with_others: Callable[[str, int], NoReturn] | None = None


@contextmanager
def command_process(quiet: bool) -> Iterator[None]:
    """Turn every failure inside into one message and the documented exit status."""
    # Imports make many objects and no garbage, and collecting as they go costs a tenth of a second.
    gc.set_threshold(1_000_000)
    _open_standard_streams()
    _watch_signals()
    log = logging.getLogger("genevalcli")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    logging.raiseExceptions = False  # A log that nobody can read must not stop the work.
    warnings.simplefilter("ignore", ConvergenceWarning)
    try:
        with long_lists_in_a_file():
            yield
    except InputError as error:
        fail(f"Error: {error}", BAD_INPUT)
    except BrokenPipeError:
        pass  # Only the closing summary is lost.
    except MemoryError:
        fail("Error: out of memory. `geneval check` tells how much to ask for.", FAILED)
    except OSError as error:
        fail(f"Error: {error}", FAILED)
    except Exception as error:
        if os.environ.get("GENEVAL_DEBUG"):
            fail(traceback.format_exc(), FAILED)
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        fail(f"Error: geneval failed ({cause}). Set GENEVAL_DEBUG=1 to see where.", FAILED)
    finally:
        _drop_unwritten_output()
        gc.freeze()  # Spares the interpreter a last collection on its way out.


def fail(message: str, status: int) -> NoReturn:
    if end_with_others:
        end_with_others(message, status)
    with finishing(), suppress(OSError):
        click.echo(message, err=True)
    _drop_unwritten_output()
    sys.exit(status)


def _open_standard_streams() -> None:
    """A closed one would hand its number to the next file opened, and messages would land there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]


def _drop_unwritten_output() -> None:
    """Python would try it again on the way out, and change the exit status when that failed."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _watch_signals() -> None:
    """One thread takes the signals, and every thread started from here on blocks them.

    A Python handler would run only between calls in the main thread, and METIS swaps in a handler
    of its own for SIGTERM while it works.
    """
    numbers = STOP_SIGNALS + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    watcher = threading.Thread(target=_stop_on, args=(numbers,), daemon=True)
    watcher.start()
    for number in numbers:  # For any thread that was there before.
        signal.signal(number, lambda number, _: signal.pthread_kill(watcher.ident or 0, number))


def _stop_on(numbers: list[signal.Signals]) -> NoReturn:
    number = signal.sigwait(numbers)
    message = f"Stopped by {signal.Signals(number).name}."
    try:
        if end_with_others:
            end_with_others(message, 128 + number)
        say_last(message)
    finally:
        os._exit(128 + number)


def say_last(message: str) -> None:
    """Save what can be saved, from any thread, and print the message with what came of that."""
    message = " ".join([message, *prepare_to_stop()])
    os.write(2, os.fsencode("\n" * os.isatty(2) + message + "\n"))
