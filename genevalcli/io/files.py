"""Bytes from a file, and UTF-8 from bytes."""

import codecs
import gzip
import hashlib
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from genevalcli.errors import InputError, suggestion
from genevalcli.machine import available_memory

# In order of trust. By looks alone, UTF-8 with many accents can lose to a code page.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Tables compress 3 to 50 times. Small files may unpack further.
MAX_EXPANSION = 100
ALWAYS_UNPACKED = 100_000_000
MAX_STREAMED_LINE = 100_000_000
GZIP = b"\x1f\x8b"


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        beside = [other.name for other in path.parent.glob("*") if other.suffix == path.suffix]
        advice = suggestion(path.name, beside) if beside else "Check the path."
        raise InputError(f"{path} does not exist. {advice}") from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read: {cause}.") from None


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """A file of at most `limit` bytes: by default, what leaves the memory to work on it."""
    limit = limit or available_memory() // 4
    with opened(path) as file:
        size = path.stat().st_size  # 0 for a pipe
        content = b"" if size > limit else file.read(-1 if size else limit + 1)
    if max(size, len(content)) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes. Is it the right file?")
    return content


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """A stream of the file's bytes, gunzipped if need be."""
    with opened(path) as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP) else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise damaged_file(str(path), "gzip", error) from None


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers, of a file too large to hold."""
    with unpacked(path) as file:
        wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        stream = io.TextIOWrapper(file, "utf-16" if wide else "utf-8", "surrogateescape")
        for line, text in enumerate(iter(lambda: stream.readline(MAX_STREAMED_LINE), ""), 1):
            if "\0" in text or len(text) == MAX_STREAMED_LINE:
                raise InputError(
                    f"{path}, line {line}: a NUL byte or an endless line, so this is not a text "
                    "file, or it is damaged. Save it again as text in UTF-8."
                )
            if not text.isascii():
                text = decode(text.encode(errors="surrogateescape"), str(path)).decode()
                text = text.replace("\ufeff", "").replace("\u200b", "")
            if (text := text.rstrip("\n\x1a")) and not text.isspace():
                yield line, text


def checksum(path: Path) -> str:
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unpacked_limit(packed: bytes) -> int:
    return min(available_memory() // 4, max(ALWAYS_UNPACKED, MAX_EXPANSION * len(packed)))


def refuse_unpacked_size(size: int, packed: bytes, name: str) -> None:
    if size > (limit := unpacked_limit(packed)):
        raise InputError(
            f"{name} unpacks to over the limit of {limit:,} bytes. If it is the right file, "
            "save it as plain CSV."
        )


def gunzip(packed: bytes, name: str) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(unpacked_limit(packed) + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged_file(name, "gzip", error) from None
    refuse_unpacked_size(len(content), packed, name)
    return content


def damaged_file(name: str, kind: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:120].rstrip(".")
    return InputError(f"{name} cannot be read as {kind} ({cause}). Copy it again, or use CSV.")


def decode(content: bytes, name: str) -> bytes:
    """The content as UTF-8 without a byte-order mark."""
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=10.0)
    if not matches:
        raise InputError(f"{name} is not text in a known encoding. Save it as UTF-8.")
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding))
    return content if match.encoding == "utf_8" and not match.bom else str(match).encode()


def home_expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on `~$a.xlsx`.


def located(folder: Path, path: str | os.PathLike[str]) -> Path:
    """A path that starts in a folder. It keeps its `..` only where that leads out of a link."""
    whole = folder / home_expanded(path)
    tidy = Path(os.path.normpath(whole))
    return tidy if tidy == whole or os.path.realpath(tidy) == os.path.realpath(whole) else whole
