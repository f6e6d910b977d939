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
_SAYS_CM = re.compile(r"(?i)cm(?![a-z])|centi")
IN_CM = "Give the positions in centimorgans, in a column called cM."


def read_map(settings: QtlSettings, folder: Path) -> tuple[Table, bool]:
    """With the columns marker, chromosome and position, and whether its heading says cM."""
    required = ["chromosome", "position"]
    table, titles = read_marker_table(
        settings.map, folder, "qtl.map", _LAYOUTS, required, _HEADINGS
    )
    if _OTHER_UNIT.search(titles["position"]):
        raise InputError(f"{table.name}: the positions are headed '{titles['position']}'. {IN_CM}")
    distinct_names(table)
    return table, bool(_SAYS_CM.search(titles["position"]))


def listed_chromosomes(table: Table, settings: QtlSettings, key: str) -> list[str]:
    """Those of a setting, as the map spells them."""
    names, listed = table.text("chromosome").unique().drop_null().to_pylist(), []
    for index, name in enumerate(getattr(settings, key)):
        if not (found := match_name(name, names)):
            fault = f"no typed marker of {table.name} is on '{name}'. {suggestion(name, names)}"
            raise SettingError(("qtl", key, index), fault)
        listed.append(found)
    return listed


def placed(table: Table, settings: QtlSettings) -> Table:
    """The rows of the chromosomes that are not skipped, each of which must have its place."""
    skipped = listed_chromosomes(table, settings, "skip_chromosomes")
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


def inheritance(names: list[str]) -> dict[str, str]:
    """By a chromosome's name: `sex` (X or Z), `none` if it has no linkage map, or `autosomal`."""
    bare = {one: re.sub(r"^(chromosome|chrom|chr|lg)[\W_]*", "", one.casefold()) for one in names}
    kinds = dict.fromkeys(["y", "w", "mt", "un"], "none") | {"z": "sex"}
    if "ix" not in bare.values():  # IX, X, XI
        kinds["x"] = "sex"
    return {name: kinds.get(own, "autosomal") for name, own in bare.items()}


def haldane_morgans(positions: Floats, function: str) -> Floats:
    """Kosambi's function gives the recombination between neighbouring markers."""
    gaps = np.diff(positions, prepend=positions[0]) / 100
    return np.cumsum((np.logaddexp(0, 4 * gaps) - np.log(2)) / 2 if function == "kosambi" else gaps)
