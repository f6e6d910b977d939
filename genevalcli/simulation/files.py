"""A simulated programme written to a folder, with a config that evaluates it."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.errors import InputError, listing
from genevalcli.io.output import write_csv
from genevalcli.simulation.crosses import CrossDesign, cross_tables
from genevalcli.simulation.markers.genes import CHROMOSOMES, QTL, Genes, chosen_for_genotyping
from genevalcli.simulation.markers.plink import SUFFIXES, write_plink
from genevalcli.simulation.scenarios import SCENARIOS

LEAST_PER_YEAR = 10
GENOTYPED_SHARE = 0.2


@dataclass(frozen=True)
class Panel:
    markers: int
    genotyped: int | None = None
    chromosomes: int = CHROMOSOMES
    qtl: int = QTL


def write_population(
    folder: Path,
    *,
    scenario: str,
    animals: int,
    years: int,
    seed: int,
    force: bool,
    panel: Panel | None = None,
) -> Path:
    """Write a pedigree, records, true breeding values and a config, and return the config."""
    if animals < LEAST_PER_YEAR * years:
        raise InputError(f"{years} years need at least {LEAST_PER_YEAR * years:,} animals.")
    if panel and (panel.genotyped or 0) > animals:
        raise InputError(f"--genotyped cannot be more than the {animals:,} animals.")
    generator = np.random.default_rng(seed)
    genes = Genes(generator, panel.markers, panel.chromosomes, panel.qtl) if panel else None
    tables = SCENARIOS[scenario](generator, animals, years, genes)
    plink = [folder / f"genotypes{suffix}" for suffix in SUFFIXES if genes]
    if genes:
        tables["true_qtl"] = genes.qtl_table(list(tables["true_breeding_values"])[1:]).to_pydict()
    config, text = _write_tables(folder, scenario, tables, plink, force)
    if panel and genes:
        count = panel.genotyped or round(GENOTYPED_SHARE * animals)
        chosen = chosen_for_genotyping(generator, genes.parents, count)
        write_plink(plink[0], genes, chosen, tables["pedigree"]["animal"])
        text = text.replace(b"\nmodel:", b"\ngenotypes: genotypes.bed\nmodel:")
        text = text.replace(b"relationship: pedigree", b"relationship: single-step")
    config.write_bytes(text)
    return config


def write_cross(
    folder: Path, *, scenario: str, seed: int, force: bool, design: CrossDesign
) -> Path:
    """Write records, genotypes, a map, the true loci and a config, and return the config."""
    tables = cross_tables(np.random.default_rng(seed), scenario, design)
    config, text = _write_tables(folder, scenario, tables, [], force)
    config.write_bytes(text)
    return config


def _write_tables(
    folder: Path, scenario: str, tables: dict[str, Any], others: list[Path], force: bool
) -> tuple[Path, bytes]:
    """Return the config's place and text. `others` are further files that are to be written."""
    config = folder / "config.yaml"
    paths = [folder / f"{name}.csv" for name in tables]
    present = [path.name for path in (*paths, *others, config) if path.exists()]
    if present and not force:
        raise InputError(
            f"{folder} already holds {listing(present)}. Choose another --output, or add --force "
            "to overwrite."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, columns in zip(paths, tables.values(), strict=True):
        write_csv(path, pa.table(columns))
    return config, (files("genevalcli.simulation") / f"configs/{scenario}.yaml").read_bytes()
