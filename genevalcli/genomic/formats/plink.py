"""PLINK's .bed, with its .bim and .fam. The allele counted is the first of the .bim."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from genevalcli.errors import InputError, counted
from genevalcli.genomic.calls import Calls, spans
from genevalcli.genomic.formats.panel import Panel, sample_table, table_of_rows
from genevalcli.io.files import checksum, opened, text_lines
from genevalcli.machine import require_memory

MAGIC = b"\x6c\x1b"
_LOW_BITS = 0x5555555555555555
_WORDS_AT_ONCE = 2**15
_COLUMNS = {
    ".fam": "family, animal, sire, dam, sex and phenotype",
    ".bim": "chromosome, marker, centimorgans, position and two alleles",
}


def read_plink(path: Path) -> Panel:
    fam, bim = (path.with_suffix(one.upper() if path.suffix.isupper() else one) for one in _COLUMNS)
    animals = [(line, row[1]) for line, row in _rows(fam) if row[1].upper() != "IID"]
    samples = sample_table(str(fam), [one for _, one in animals], [line for line, _ in animals])
    markers = []
    for line, (chromosome, name, _, position, allele, other) in _rows(bim):
        try:
            place = int(np.int64(int(float(position))))
        except (ValueError, OverflowError):
            raise InputError(
                f"{bim}, line {line}: the position '{position[:40]}' is not a number. Correct it, "
                "and remove any header."
            ) from None
        name = f"{chromosome}:{place}:{other}:{allele}" if name == "." else name
        markers.append((name, chromosome, place, allele, other))
    table = table_of_rows(str(bim), markers)
    calls, digest = _read_bed(path, fam, bim, len(samples), len(table))
    checksums = {str(path): digest, str(fam): checksum(fam), str(bim): checksum(bim)}
    return Panel(samples, calls, table, checksums=checksums)


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for line, text in text_lines(path):
        cells = text.split()
        if len(cells) != 6:  # IDs may hold spaces where tabs divide the columns.
            cells = max([cells, text.strip().split("\t")], key=lambda one: len(one) == 6)
        if len(cells) != 6:
            raise InputError(
                f"{path}, line {line}: {counted(len(cells), 'value')}, in `{text[:80]}`. PLINK has "
                f"six, between spaces or tabs: {_COLUMNS[path.suffix.lower()]}."
            )
        yield line, [cell.strip(' "') for cell in cells]


def _read_bed(path: Path, fam: Path, bim: Path, animals: int, markers: int) -> tuple[Calls, str]:
    width = -(-animals // 4)
    mismatch = "Are the three files from one export? Do not add or remove lines by hand."
    with opened(path) as file:
        head, size = file.read(3), path.stat().st_size
        if head != MAGIC + b"\1":
            raise InputError(
                f"{path} is not a .bed file by markers, but an old one by animals or a .pgen. "
                "Convert it with PLINK's --make-bed."
            )
        if size != 3 + markers * width:
            raise InputError(
                f"{path} has {size:,} bytes, but the {counted(animals, 'animal')} of {fam} and the "
                f"{counted(markers, 'marker')} of {bim} need {3 + markers * width:,}. {mismatch}"
            )
        require_memory(size, f"Reading {path}", "Use fewer markers, or a larger machine.")
        calls, digest = Calls.empty(markers, animals), hashlib.sha256(head)
        for at in spans(markers, max(1, _WORDS_AT_ONCE // calls.data.shape[1])):
            content = file.read((at.stop - at.start) * width)
            digest.update(content)
            calls.bytes[at, :width] = np.frombuffer(content, np.uint8).reshape(-1, width)
            # PLINK's 0, 1, 2 and 3 are two copies, missing, one copy and none.
            words = calls.data[at]
            words ^= (words >> 1) & _LOW_BITS
            words ^= ~_LOW_BITS
    if animals % 4 and np.ptp(calls.bytes[:, width - 1] >> 2 * (animals % 4)):
        raise InputError(f"{path} has calls for more animals than {fam} lists. {mismatch}")
    return calls, digest.hexdigest()
