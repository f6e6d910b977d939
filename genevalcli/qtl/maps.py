"""The genetic map: its file, and which of its chromosomes can be scanned."""

import re
from pathlib import Path

import numpy as np

from genevalcli.compiled import Flags, Floats
from genevalcli.config.qtl import QtlSettings
from genevalcli.errors import InputError, SettingError, suggestion
from genevalcli.genomic.formats.marker_tables import HEADINGS, distinct_names, read_marker_table
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.faults import Faults
from genevalcli.io.lookalikes import NO_VALUE, earlier_twins, matching, undecorated
from genevalcli.io.table import Table, match_name, to_flags

LONGEST = 1000  # cM of one chromosome
_HEADINGS = {
    "marker": (*HEADINGS["marker"], "locus", ""),  # R leaves its row names without a title.
    "chromosome": (*HEADINGS["chromosome"], "lg", "linkagegroup", "group"),
    "position": ("cm", "poscm", "positioncm", "position", "pos"),
}
# The second is PLINK's.
_LAYOUTS = {3: ["marker", "chromosome", "position"], 4: ["chromosome", "marker", "position", ""]}
_OTHER_UNIT = re.compile(r"(?i)(?<![a-z])([mk]?bp|[mk]b|morgans?)(?![a-z])")
IN_CM = "Give the positions in centimorgans, in a column called cM."


def read_map(settings: QtlSettings, folder: Path) -> Table:
    """With the columns marker, chromosome and position."""
    required = ["chromosome", "position"]
    table, titles = read_marker_table(
        settings.map, folder, "qtl.map", _LAYOUTS, required, _HEADINGS
    )
    if _OTHER_UNIT.search(titles["position"]):
        raise InputError(f"{table.name}: the positions are headed '{titles['position']}'. {IN_CM}")
    distinct_names(table)
    return table


def placed(table: Table, settings: QtlSettings) -> Table:
    """The rows of the chromosomes that are not skipped, each of which must have its place."""
    labels = table.text("chromosome")
    names = labels.unique().drop_null().to_pylist()
    skipped = []
    for index, name in enumerate(settings.skip_chromosomes):
        if not (found := match_name(name, names)):
            fault = f"no typed marker of {table.name} is on '{name}'. {suggestion(name, names)}"
            raise SettingError(("qtl", "skip_chromosomes", index), fault)
        skipped.append(found)
    table = table.take(on_chromosomes(table, skipped) == 0)
    labels, positions = table.text("chromosome"), table.numbers("position")
    remedy = "Fill it in, or remove the marker from the genotypes."
    with Faults() as faults:
        nowhere = to_flags(labels.is_null()) | matching(labels, NO_VALUE)
        faults.check(table.refuse, nowhere, "chromosome", "is no chromosome", remedy)
        faults.check(table.refuse, np.isnan(positions), "position", "is no position", remedy)
        faults.check(refuse_damaged, table, "chromosome", labels, "if it is meant, rename it")
    distinct = labels.unique()
    for later, earlier in zip(*earlier_twins(undecorated(distinct)), strict=True):
        fault = f"looks like '{distinct[earlier]}', but would be another chromosome"
        rows = on_chromosomes(table, [distinct[later].as_py()])
        table.refuse(rows, "chromosome", fault, "Spell each chromosome one way.")
    for name in distinct.to_pylist():
        own = on_chromosomes(table, [name])
        far = own & (positions - positions[own].min() > LONGEST)
        fault = f"is over {LONGEST:,} cM from the first marker of chromosome {name}"
        table.refuse(far, "position", fault, f"Is the map in base pairs? {IN_CM}")
    return table


def on_chromosomes(table: Table, names: list[str]) -> Flags:
    return np.isin(table.text("chromosome").fill_null("").to_numpy(zero_copy_only=False), names)


def inheritance(name: str, names: list[str]) -> str:
    """By a chromosome's name: `sex` (X or Z), `none` if it has no linkage map, or `autosomal`."""

    def bare(label: str) -> str:
        return re.sub(r"^(chromosome|chrom|chr|lg)[\W_]*", "", label.casefold())

    if bare(name) == "z" or (bare(name) == "x" and "ix" not in map(bare, names)):  # IX, X, XI
        return "sex"
    return "none" if bare(name) in ("y", "w", "mt", "un") else "autosomal"


def haldane_morgans(positions: Floats, function: str) -> Floats:
    """Kosambi's function gives the recombination between neighbouring markers."""
    gaps = np.diff(positions, prepend=positions[0]) / 100
    return np.cumsum((np.logaddexp(0, 4 * gaps) - np.log(2)) / 2 if function == "kosambi" else gaps)
