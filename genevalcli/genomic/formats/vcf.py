"""VCF and BCF, plain or compressed, through cyvcf2. The alternative allele is counted."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from genevalcli.errors import InputError, counted
from genevalcli.genomic.calls import ALLELE, BLOCK_CELLS, NO_CALL, Calls
from genevalcli.genomic.formats.coding import FAULTY, Coding
from genevalcli.genomic.formats.panel import Panel, add_block, sample_table, table_of_rows
from genevalcli.io.files import text_lines

_ABSENT = -2  # An allele beyond a sample's ploidy. A missing one is -1.


def read_vcf(path: Path, binary: bool) -> Panel:
    try:
        import cyvcf2
    except ImportError:
        raise InputError(
            f"{path} is a VCF file, and reading one needs cyvcf2. Install it with `pip install "
            "'geneval[vcf]'`, or convert the file with PLINK's --make-bed."
        ) from None

    lines, contigs = (None, set()) if binary else _survey(path)
    markers: list[tuple[str, str, int, str, str]] = []
    parts: list[Calls] = []
    rows = []
    reader = None

    def where() -> str:
        return (
            f"{path}, line {lines[len(markers)]}" if lines else f"{path}, record {len(markers) + 1}"
        )

    try:
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        reader = cyvcf2.VCF(str(path.absolute()))
        for contig in contigs:
            reader.add_to_header(f"##contig=<ID={contig}>")
        samples = sample_table(str(path), reader.samples)
        for variant in islice(reader, None if lines is None else len(lines)):
            place = variant.CHROM, variant.POS, ",".join(variant.ALT) or ".", variant.REF
            name = variant.ID or f"{place[0]}:{place[1]}:{place[3]}:{place[2]}"
            rows.append(_units(variant, where()))
            if (faulty := rows[-1] == FAULTY).any():
                raise InputError(
                    f"{where()}: '{reader.samples[faulty.argmax()]}' has an allele that marker "
                    f"'{name}' does not list, or a dosage outside 0 to 2. Correct it."
                )
            markers.append((name, *place))
            if len(rows) * len(samples) >= BLOCK_CELLS:
                add_block(parts, np.array(rows), str(path))
                rows.clear()
    except (InputError, MemoryError):
        raise
    except Exception:  # cyvcf2 raises nothing narrower.
        raise InputError(
            f"{where()} is not valid VCF. It needs a whole position, and calls such as 0/1 or ./. "
            "with no spaces."
            if reader
            else f"{path}: the header is not valid VCF. It needs a #CHROM line with distinct "
            "samples between tabs, and plain UTF-8 with no byte-order mark."
        ) from None
    finally:
        if reader:
            reader.close()
    table = table_of_rows(str(path), markers)
    parts += [Calls.from_units(np.array(rows))] if rows else []
    return Panel(samples, Calls.joined(parts, 0), table)


def _survey(path: Path) -> tuple[list[int], set[str]]:
    """The lines of the markers, and their chromosomes.

    cyvcf2 takes a faulty line for a sound one, and may crash, if its chromosome is not declared.
    """
    lines, contigs, width, last = [], set(), 0, 0
    for line, text in text_lines(path):
        columns, chromosome = text.count("\t") + 1, text[: text.find("\t")]
        if not width:
            width = columns * text.startswith("#CHROM")
        elif line != last + 1:
            raise InputError(f"{path}, line {last + 1} is empty, which VCF forbids. Remove it.")
        elif columns != width or not re.fullmatch(r"[^\s#,<>]+", chromosome):
            raise InputError(
                f"{path}, line {line}: `{text[:40]}` is no marker with the header's {width:,} "
                f"columns; it has {counted(columns, 'value')} between tabs. If the file was cut "
                "short or joined to another, make it again."
            )
        else:
            lines.append(line)
            contigs.add(chromosome)
        last = line
    return lines, contigs


def _units(variant: Any, place: str) -> np.ndarray:
    """Any ploidy is scaled to two, so a haploid call is homozygous. Half a call is none."""
    if "GT" not in variant.FORMAT:
        if "DS" not in variant.FORMAT:
            raise InputError(f"{place}: there are neither calls (GT) nor dosages (DS). Export one.")
        dosages = variant.format("DS")
        if dosages.dtype.kind != "f":
            raise InputError(f"{place}: the header does not declare DS as Type=Float. Add that.")
        return Coding().of_numbers(dosages[:, 0].astype(float))
    alleles = np.ascontiguousarray(variant.genotype.array()[:, :-1].T)  # The last is the phase.
    ploidy = np.maximum((alleles != _ABSENT).sum(axis=0), 1)
    units = (2 * ALLELE * (alleles > 0).sum(axis=0) // ploidy).astype(np.uint16)
    units[(alleles == -1).any(axis=0) | (alleles[0] == _ABSENT)] = NO_CALL
    units[(alleles > len(variant.ALT)).any(axis=0)] = FAULTY
    return units
