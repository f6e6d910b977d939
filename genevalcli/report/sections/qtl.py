"""A QTL scan: its profiles, its peaks, and the calls that look wrong."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Longs
from genevalcli.errors import counted
from genevalcli.report.blocks import Block, Figure, Gallery, Section, Table, fixed, number, percent
from genevalcli.report.plots import Axis, Marks, guide, plot
from genevalcli.report.run import Row, Run
from genevalcli.report.sections.genotypes import genome_axis
from genevalcli.results.qtl_summary import effect_line, notable_peaks, threshold_lines, thresholds

MOST_PEAKS, MOST_DRAWN, MOST_ERRORS = 60, 12, 10
STYLES = {"additive": "c0", "dominance": "c1"}


def profiles(run: Run) -> Section:
    limits, figures = thresholds(run.tables, run.record), []
    for trait in run.record["counts"]["observations"]:
        scan = of_trait(run, "qtl_scan", trait)
        along, chromosome, axis = genome_axis(scan)
        lods = scan["lod"].to_numpy()
        marks = by_chromosome(along, chromosome, lods) + _threshold(run, limits.get(trait))
        description = f"The highest LOD is {fixed(lods.max())}."
        figures.append(plot(trait, axis, Axis("LOD", [0]), marks, description, True))
    return Section("LOD profiles", [*threshold_lines(run.tables, run.record), Gallery(figures, 3)])


def peaks(run: Run) -> Section:
    rows = sorted(notable_peaks(run.tables), key=lambda row: -row["lod"])[:MOST_PEAKS]
    drop, share = run.record["qtl"]["lod_drop"], run.record["config"]["qtl"]["interval"]

    def spans(kind: str) -> list[str]:
        return [
            " to ".join(fixed(row[f"{kind}_{end}"], 1) for end in ("lower", "upper"))
            for row in rows
        ]

    columns = {
        "Trait": [row["trait"] for row in rows],
        "Chromosome": [row["chromosome"] for row in rows],
        "Nearest marker": [row["nearest_marker"] for row in rows],
        "cM": [fixed(row["position"], 1) for row in rows],
        "LOD": [fixed(row["lod"]) for row in rows],
        "P": [number(row["p_value"], 2) for row in rows],
        f"{drop:g}-LOD interval": spans("lod"),
        (bayes := f"{100 * share:g}% Bayes interval"): spans("bayes"),
        **{name.capitalize(): [_effect(row, name) for row in rows] for name in STYLES},
        "Variance": [percent(row["variance_explained"]) for row in rows],
    }
    note = (
        f"{effect_line(run.record)} A peak is chosen for being high, so the effect of one near "
        "the threshold is overstated. qtl_peaks.csv has every chromosome's peak."
    )
    title = "Significant peaks, and each trait's highest"
    table = Table.of(title, columns, 3, note, ["Nearest marker", bayes])
    figures = [figure for row in rows[:MOST_DRAWN] for figure in _chromosome(run, row)]
    return Section("Peaks and effects", [table, Gallery(figures, 6, paired=True)])


def typing(run: Run) -> Section:
    markers, errors = run.tables["qtl_markers"], run.tables["qtl_typing_errors"]
    along, chromosome, axis = genome_axis(markers)
    typed = 100 * markers["typed"].to_numpy() / run.record["counts"]["cross"]["individuals"]
    marks = [
        Marks("dots", along[chromosome % 2 == at], typed[chromosome % 2 == at], style)
        for at, style in enumerate(("c0", "c3"))
    ]
    description = f"From {typed.min():.0f}% to {typed.max():.0f}%."
    figure = plot("Markers", axis, Axis("Individuals typed, %", [0, 100]), marks, description, True)
    blocks: list[Block] = [Gallery([figure])]
    worst = errors.sort_by([("probability_wrong", "descending")])[:MOST_ERRORS].to_pylist()
    names = {"id": "Individual", "marker": "Marker", "call": "Call", "likeliest": "Likeliest"}
    columns = {title: [row[key] for row in worst] for key, title in names.items()}
    columns["Probability wrong"] = [fixed(row["probability_wrong"]) for row in worst]
    note = f"qtl_typing_errors.csv has {counted(len(errors), 'call')}. The scan allows for them."
    blocks.append(
        Table.of("Calls that are likely wrong", columns, 4, note)
        if worst
        else "No call is more likely wrong than right."
    )
    return Section("Genotypes", blocks)


def of_trait(run: Run, name: str, trait: str) -> pa.Table:
    return run.tables[name].filter(pc.equal(run.tables[name]["trait"], trait))


def by_chromosome(along: Floats, chromosome: Longs, heights: Floats) -> list[Marks]:
    return [
        line(along[chromosome == at], heights[chromosome == at], ("c0", "c3")[at % 2])
        for at in np.unique(chromosome)
    ]


def line(x: Floats, y: Floats, style: str, label: str = "") -> Marks:
    """A single position is a dot."""
    return Marks("line" if np.ptp(x) else "dots", x, y, style, label)


def _threshold(run: Run, lod: float | None) -> list[Marks]:
    level = 100 * run.record["config"]["qtl"]["significance"]
    return [] if lod is None else [guide(lod, f"{level:g}% genome-wide threshold")]


def _effect(row: Row, name: str) -> str:
    return " ± ".join(filter(None, [number(row.get(name)), number(row.get(f"se_{name}"), 2)]))


def _chromosome(run: Run, peak: Row) -> list[Figure]:
    scan = of_trait(run, "qtl_scan", peak["trait"])
    scan = scan.filter(pc.equal(scan["chromosome"], peak["chromosome"]))
    title, x = f"{peak['trait']}, chromosome {peak['chromosome']}", Axis("Position, cM")
    positions, lods = scan["position"].to_numpy(), scan["lod"].to_numpy()
    inside = (positions >= peak["lod_lower"]) & (positions <= peak["lod_upper"])
    markers = positions[scan["marker"].is_valid().to_numpy()]
    marks = [
        Marks("band", positions[inside], lods[inside], label="LOD interval"),
        line(positions, lods, "c0"),
        Marks("dots", markers, 0 * markers, "c1"),
        *_threshold(run, thresholds(run.tables, run.record).get(peak["trait"])),
    ]
    effects = [
        line(positions, scan[name].to_numpy(), style, name.capitalize())
        for name, style in STYLES.items()
        if name in scan.column_names
    ]
    where = f"The peak is at {fixed(peak['position'], 1)} cM."
    return [
        plot(title, x, Axis("LOD", [0]), marks, where, note="The dots are markers."),
        plot(title, x, Axis("Effect of a locus there", [0]), [guide(0), *effects], where),
    ]
