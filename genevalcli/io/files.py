"""Bytes from a file, and UTF-8 from bytes."""

import gzip
import io
import os
import zlib
from pathlib import Path

from charset_normalizer import from_bytes

from genevalcli.errors import InputError, suggestion
from genevalcli.machine import available_memory

# In order of trust. By looks alone, UTF-8 with many accents can lose to a code page.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Tables compress 3 to 50 times. Small files may unpack further.
MAX_EXPANSION = 100
ALWAYS_UNPACKED = 100_000_000


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """A file of at most `limit` bytes: by default, what leaves the memory to work on it."""
    limit = limit or available_memory() // 4
    try:
        size = path.stat().st_size  # 0 for a pipe
        with path.open("rb") as file:
            content = b"" if size > limit else file.read(-1 if size else limit + 1)
    except FileNotFoundError:
        beside = [other.name for other in path.parent.glob("*") if other.suffix == path.suffix]
        advice = suggestion(path.name, beside) if beside else "Check the path."
        raise InputError(f"{path} does not exist. {advice}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if max(size, len(content)) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes. Is it the right file?")
    return content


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
