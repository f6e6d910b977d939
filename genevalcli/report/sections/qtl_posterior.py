"""The posterior of a cross's loci: their number, their places and effects, and the chains."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats
from genevalcli.report.blocks import Block, Figure, Gallery, Section, Table, capitalised, percent
from genevalcli.report.plots import Axis, Marks, guide, plot
from genevalcli.report.run import Run, column
from genevalcli.report.sections.convergence import chain_blocks
from genevalcli.report.sections.genotypes import genome_axis
from genevalcli.report.sections.qtl import STYLES, by_chromosome, line, of_trait
from genevalcli.results import qtl_posterior_summary as wording

MOST_CHROMOSOMES, MOST_DRAWN = 30, 6
# Numbers of loci are drawn until both the prior and the posterior stay under this.
UNSEEN = 0.002
INTENSITY = "Expected QTL per cM"
CHROMOSOME_NOTE = (
    "Those that the records make likelier to hold a QTL. Positions are of all the QTL on a "
    "chromosome, and effects are their sum, given that there is one."
)


def loci(run: Run) -> Section | None:
    blocks: list[Block] = []
    for trait in run.record.get("qtl_posterior", ()):
        bins = of_trait(run, "qtl_intensity", trait)
        bins = bins.append_column("position", [(_values(bins, "start") + _values(bins, "end")) / 2])
        evidence = wording.evidence_line(run.tables, run.record, trait)
        blocks.append(f"{evidence} {wording.prior_line(run.record, trait)}")
        blocks += [Gallery([_intensity(trait, bins)]), *_number(run, trait)]
        columns = wording.chromosome_columns(run.tables, trait, MOST_CHROMOSOMES)
        blocks.append(Table.of(f"Chromosomes: {trait}", columns, note=CHROMOSOME_NOTE))
        drawn = columns["Chromosome"][:MOST_DRAWN]
        figures = [one for name in drawn for one in _chromosome(trait, name, bins)]
        blocks.append(Gallery(figures, 4, paired=True))
    return Section("Posterior of the QTL", blocks) if blocks else None


def chains(run: Run) -> Section | None:
    if "qtl_posterior" not in run.record:
        return None
    rows = [
        row
        | {
            "name": wording.sample_name(row["parameter"], row["chromosome"], row["trait"]),
            "title": capitalised(row["parameter"])
            + f" on chromosome {row['chromosome']}" * bool(row["chromosome"])
            + f": {row['trait']}",
        }
        for row in run.rows("qtl_parameters")
        if row["ess"] is not None
    ]
    usual = [row for row in rows if not row["chromosome"]]
    traits = run.record["qtl_posterior"]
    columns = {"Trait": list(traits)}
    for move in dict.fromkeys(move for one in traits.values() for move in one["acceptance"]):
        columns[capitalised(move)] = [
            percent(one["acceptance"].get(move)) for one in traits.values()
        ]
    note = "A shift moves a QTL a short way, and a leap anywhere on the map."
    blocks = chain_blocks(run, wording.chains_line(run.record), rows, usual)
    return Section("Convergence", [*blocks, Table.of("Moves accepted", columns, note=note)])


def _values(table: pa.Table, name: str) -> Floats:
    return table[name].to_numpy()


def _intensity(trait: str, bins: pa.Table) -> Figure:
    along, chromosome, axis = genome_axis(bins)
    heights = _values(bins, "intensity")
    marks = by_chromosome(along, chromosome, heights)
    marks.append(guide(bins["prior"][0].as_py(), "Prior"))
    description = f"It is highest on chromosome {bins['chromosome'][int(heights.argmax())]}."
    return plot(f"QTL intensity: {trait}", axis, Axis(INTENSITY, [0]), marks, description, True)


def _number(run: Run, trait: str) -> list[Gallery]:
    if not (rows := wording.rows_of(run.tables, "qtl_number", trait)):
        return []
    seen = [row["loci"] for row in rows if max(row["prior"], row["posterior"]) > UNSEEN]
    rows = rows[seen[0] : seen[-1] + 1]
    edges = np.arange(seen[0], seen[-1] + 2) - 0.5
    marks = [
        Marks("bars", edges, column(rows, "posterior"), label="Posterior"),
        Marks("dots", column(rows, "loci"), column(rows, "prior"), "c1 large", "Prior"),
    ]
    axes = Axis("Number of QTL", whole=True), Axis("Probability", [0])
    description = f"The likeliest is {max(rows, key=lambda row: row['posterior'])['loci']}."
    table = Table.of("Evidence for each number", wording.number_columns(run.tables, trait))
    return [Gallery([plot(f"Number of QTL: {trait}", *axes, marks, description), table])]


def _chromosome(trait: str, name: str, bins: pa.Table) -> list[Figure]:
    bins = bins.filter(pc.equal(bins["chromosome"], name))
    edges = np.append(_values(bins, "start"), _values(bins, "end")[-1])
    title, x = f"{trait}, chromosome {name}", Axis("Position, cM", edges[[0, -1]].tolist())
    heights = [Marks("bars", edges, _values(bins, "intensity"))]
    effects, positions = [guide(0)], _values(bins, "position")
    for effect, style in STYLES.items():
        if effect in bins.column_names:
            means, errors = _values(bins, effect), _values(bins, f"{effect}_se")
            # No line may cross bins that have too few draws.
            for at, own in enumerate(np.ma.clump_unmasked(np.ma.masked_invalid(means))):
                middle, spread = means[own], errors[own]
                label = f"{effect.capitalize()} ± SD" * (at == 0)
                band = Marks("band", positions[own], middle + spread, style, low=middle - spread)
                effects += [band, line(positions[own], middle, style, label)]
    return [
        plot(title, x, Axis(INTENSITY, [0]), heights, "Where its QTL are."),
        plot(title, x, Axis("Effect of a QTL there", [0]), effects, "The posterior mean and SD."),
    ]
