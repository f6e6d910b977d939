"""Bytes from a file, and UTF-8 from bytes."""

from pathlib import Path

from charset_normalizer import from_bytes

from genevalcli.errors import InputError, suggestion

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(-1 if limit is None else limit + 1)
    except FileNotFoundError:
        beside = [other.name for other in path.parent.glob(f"*{path.suffix}")]
        advice = suggestion(path.name, beside) if beside else "Check the path."
        raise InputError(f"{path} does not exist. {advice}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if limit is not None and len(content) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes. Is it the right file?")
    return content


def decode(content: bytes, name: str) -> bytes:
    """The content as UTF-8 without a byte-order mark."""
    match = from_bytes(content, cp_isolation=ENCODINGS, threshold=10.0).best()
    if match is None:
        raise InputError(f"{name} is not text in a known encoding. Save it as UTF-8.")
    return str(match).encode()
