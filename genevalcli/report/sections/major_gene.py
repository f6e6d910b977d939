"""The evidence of a major gene, its effects, and who carries it."""

import numpy as np
import pyarrow.compute as pc

from genevalcli.report.blocks import Bar, Figure, Gallery, Section, Table, fixed, number
from genevalcli.report.plots import Axis, Marks, plot
from genevalcli.report.run import Run

SURE, MOST_SIRES, MOST_DRAWS = 0.9, 15, 1500


def major_gene(run: Run) -> Section | None:
    if not (found := run.record.get("major_gene")):
        return None
    from genevalcli.results.segregation.summary import gene_sentences

    sentences, animals = gene_sentences(found), run.tables["genotype_probabilities"]
    chances = np.column_stack([animals[f"p_{copies}"] for copies in range(3)])
    doubtful = found["evidence"] and found["evidence"]["verdict"] != "strong"
    plots = Gallery([*_draws(run), _carriers(chances)])
    sires = _sires(run, chances, found["genotypes"])
    return Section(
        "Major gene", [" ".join(sentences), plots, sires], sentences[:1] * bool(doubtful)
    )


def _draws(run: Run) -> list[Figure]:
    samples = run.tables["samples"]
    p, a, d = (
        samples[next(one for one in samples.column_names if one.startswith(f"{name}:major_gene"))]
        .to_numpy()[:: 1 + len(samples) // MOST_DRAWS]
        for name in ("allele_frequency", "additive_effect", "dominance_effect")
    )  # fmt: skip
    additive, note = Axis("Additive effect", [0]), "Each dot is a draw from the posterior."
    return [
        plot("Frequency and effect", Axis("Allele frequency", [0, 1]), additive,
             [Marks("dots", p, a)], note, note=note),
        plot("Gene action", Axis("Dominance effect", [0]), additive, [Marks("dots", d, a)], note,
             note="The allele is dominant where the two are equal, and recessive where opposite."),
    ]  # fmt: skip


def _carriers(chances: np.ndarray) -> Figure:
    counts, edges = np.histogram((chances @ np.arange(3)).clip(0, 2), 40, (0, 2))
    sure = np.count_nonzero(chances.max(axis=1) >= SURE)
    note = (
        f"{sure:,} of {len(chances):,} animals have one genotype with a chance of {SURE} or more."
    )
    axes = Axis("Expected copies", [0, 2]), Axis("Animals", [0], whole=True)
    return plot("Copies of the allele", *axes, [Marks("bars", edges, counts)], note, note=note)


def _sires(run: Run, chances: np.ndarray, genotypes: list[str]) -> Table:
    animals = run.tables["genotype_probabilities"]
    values = run.tables["breeding_values"]
    parents = values["sire" if values["sire"].null_count < len(values) else 2]
    rows = pc.index_in(parents, animals["animal"].combine_chunks()).drop_null().to_numpy()
    progeny = np.bincount(rows, minlength=len(animals))
    most = np.argsort(-progeny, kind="stable")[: min(MOST_SIRES, np.count_nonzero(progeny))]
    columns: dict[str, list[str | Bar]] = {
        "Parent": animals["animal"].take(most).to_pylist(),
        "Progeny": [fixed(one, 0) for one in progeny[most]],
    }
    for name, own in zip(genotypes, chances[most].T, strict=True):
        columns[f"Chance of {name}"] = [Bar(one, text=fixed(one)) for one in own]
    polygenic = next(one for one in animals.column_names if one.startswith("polygenic_ebv_"))
    columns["Polygenic value"] = [number(one) for one in animals[polygenic].take(most).to_pylist()]
    note = "genotype_probabilities.csv has every animal."
    return Table.of("The parents with most progeny", columns, note=note)
