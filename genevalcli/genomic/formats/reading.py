"""The one way in for genotypes."""

import os
from dataclasses import replace
from pathlib import Path

from genevalcli.config.genotypes import GenotypeSource
from genevalcli.errors import InputError, SettingError, counted
from genevalcli.genomic.formats import plink
from genevalcli.genomic.formats.coding import Coding
from genevalcli.genomic.formats.frames import read_frame, read_parquet
from genevalcli.genomic.formats.marker_files import with_map
from genevalcli.genomic.formats.panel import ID, Panel, sample_table
from genevalcli.genomic.formats.text import read_text
from genevalcli.genomic.formats.vcf import read_vcf
from genevalcli.io import workbook
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.files import checksum, located, read_bytes, text_lines, unpacked
from genevalcli.io.reading import PARQUET, ZIP, refuse_unread_kinds
from genevalcli.io.table import to_flags

VERBATIM = "if the IDs are as they should be, set `verbatim: true` under `genotypes`"
SELF_DESCRIBED = ("PLINK", "VCF", "BCF")


def read_panel(source: GenotypeSource, folder: Path) -> Panel:
    """Any format, with its map, and without quality control."""
    coding = Coding(source.coding, source.missing)
    kind = "table"
    if hasattr(source.file, "iloc"):
        panel = read_frame(source.file, coding, source.animal)
    elif isinstance(source.file, str | os.PathLike):
        path = _bed_beside(located(folder, source.file))
        kind = format_of(path)
        panel = _read_file(path, kind, source, coding)
        panel = replace(panel, checksums=panel.checksums or {str(path): checksum(path)})
    else:
        raise InputError(f"`genotypes` must be a file name, not '{str(source.file)[:80]}'.")
    if source.ids:
        panel = _renamed(panel, located(folder, source.ids))
    samples, ids = panel.samples, panel.ids
    samples.refuse(to_flags(ids.is_null()), ID, "is no ID", "Fill it in, or remove the sample.")
    if not source.verbatim:
        refuse_damaged(samples, ID, ids, VERBATIM)
        if kind not in SELF_DESCRIBED:
            coding.refuse_other_coding(samples.name, panel.calls)
    return with_map(panel, source.map, folder) if source.map else panel


def format_of(path: Path) -> str:
    """Told by how the file starts, since names are often wrong."""
    with unpacked(path) as file:
        start = file.read(200)
    refuse_unread_kinds(start, str(path))
    if start.startswith(plink.MAGIC) or path.suffix.lower() == ".bed":
        return "PLINK"
    if start.startswith(b"BCF\2"):
        return "BCF"
    if b"##fileformat=VCF" in start.replace(b"\0", b""):
        return "VCF"
    if start.startswith(PARQUET) and not start[4:5].isalnum():
        return "Parquet"
    return "xlsx" if start.startswith(ZIP) else "text"


def _renamed(panel: Panel, path: Path) -> Panel:
    """The first word of each line replaces the ID of the sample in that place, as in an XrefID."""
    rows = [(line, text.split()[0]) for line, text in text_lines(path)]
    if len(rows) != len(panel.samples):
        raise InputError(
            f"{path} has {counted(len(rows), 'ID')} for the {len(panel.samples):,} samples of "
            f"{panel.samples.name}. Give one line for each, in that order, with no header."
        )
    samples = sample_table(str(path), [one for _, one in rows], [line for line, _ in rows])
    return replace(panel, samples=samples, checksums=panel.checksums | {str(path): checksum(path)})


def _bed_beside(path: Path) -> Path:
    """PLINK's users name the three files by their stem."""
    if path.suffix in (".bim", ".fam"):
        return path.with_suffix(".bed")
    bed = Path(f"{path}.bed")
    return bed if not os.path.isfile(path) and os.path.isfile(bed) else path  # noqa: PTH113


def _read_file(path: Path, kind: str, source: GenotypeSource, coding: Coding) -> Panel:
    if source.sheet is not None and kind != "xlsx":
        raise SettingError(("genotypes", "sheet"), f"{path} is not an xlsx workbook. Remove this.")
    if kind in SELF_DESCRIBED:
        for key in ("coding", "missing", "animal"):
            if getattr(source, key) != GenotypeSource.model_fields[key].default:
                raise SettingError(
                    ("genotypes", key), f"a {kind} file settles `{key}` itself. Remove it."
                )
        return plink.read_plink(path) if kind == "PLINK" else read_vcf(path, kind == "BCF")
    if kind == "Parquet":
        return read_parquet(path, coding, source.animal)
    if kind == "text":
        return read_text(str(path), text_lines(path), coding, source.animal)
    text = workbook.sheet_as_text(read_bytes(path), str(path), source.sheet, ()).decode()
    lines = [(at, one) for at, one in enumerate(text.splitlines(), 1) if one.strip()]
    return read_text(str(path), lines, coding, source.animal)
