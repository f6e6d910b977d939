"""The genotypes of the animals that were typed for the major gene, as users write them."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from genevalcli.compiled import Longs
from genevalcli.config.major_gene import TypingSource
from genevalcli.config.major_gene_conflicts import KEY
from genevalcli.config.schema import Config
from genevalcli.config.sources import TableSource
from genevalcli.errors import InputError, SettingError, counted, listing, suggestion
from genevalcli.io.faults import refuse
from genevalcli.io.labels import encode, rows_among
from genevalcli.io.table import Table, match_name
from genevalcli.model.animal_lists import read_list
from genevalcli.model.needs import effect_columns
from genevalcli.model.random import RandomEffectOf
from genevalcli.model.segregation.form import UNTYPED, Typings

SOURCE = (*KEY, "genotypes")
COUNTS = {"0": ["0", "0"], "1": ["0", "1"], "2": ["1", "1"]}
FORMS = (
    "Write two alleles, as in AB or mh/+, or every genotype as 0, 1 or 2 copies. A code for an "
    "animal that was not typed goes in `major_gene.genotypes.missing`."
)


def read_typings(
    config: Config, effect: RandomEffectOf, folder: Path
) -> tuple[Typings, list[str], dict[str, str]]:
    """With warnings, and the file's checksum."""
    source = config.model.major_gene and config.model.major_gene.genotypes
    assert source
    table, animal, columns = _table(config, source, effect, folder)
    alleles, copies = _copies(table, columns, source)
    ids, levels = table.text(animal), effect.levels
    found, typed = rows_among(ids, levels.labels), copies != UNTYPED

    def named(row: int) -> str:
        return f"'{ids[row].as_py() or ''}' (line {table.lines[row]})"

    strangers, rows = np.flatnonzero(typed & (found < 0)), np.flatnonzero(typed & (found >= 0))
    warnings = []
    if len(strangers):
        text = (
            f"{table.name} types {counted(len(strangers), 'animal')} that the pedigree lacks: "
            f"{listing([named(row) for row in strangers[:20]], len(strangers))}."
        )
        if len(strangers) > len(rows):
            raise InputError(f"{text} Spell the IDs as the pedigree does, or remove those rows.")
        warnings.append(f"{text} Those typings were not used.")

    level, row_of = levels.shown[found[rows]], np.full(levels.relationship.size, -1)
    row_of[level[::-1]] = rows[::-1]
    refuse(
        np.column_stack([rows, row_of[level]])[copies[rows] != copies[row_of[level]]],
        lambda pair: (
            f"{table.name}: {named(pair[0])} has another genotype than {named(pair[1])}, which is "
            "the same animal or its clone."
        ),
        "Keep the right one, or neither.",
    )
    by_level = np.append(copies, UNTYPED)[row_of]
    impossible = row_of[_impossible(by_level, effect)]
    if len(impossible):
        warnings.append(
            f"{table.name} has {counted(len(impossible), 'genotype')} that the typed parents "
            f"cannot give: {listing([named(row) for row in impossible[:20]], len(impossible))}. "
            "Each counts as a typing error in the animal or a parent. Check them and the pedigree."
        )
    typings = Typings(alleles, by_level, source.error_rate, len(impossible))
    return typings, warnings, table.checksums


def _table(
    config: Config, source: TypingSource, effect: RandomEffectOf, folder: Path
) -> tuple[Table, str, list[str]]:
    """With its column of animals, and its one or two of genotypes."""
    file: TableSource = source
    animal = source.animal
    if source.file is None:
        file = next(iter(config.data_sources.values()))
        animal = animal or next(iter(effect_columns(effect.name, effect.settings)))
    wanted = [*filter(None, [animal]), *(source.column or ())]

    def also(name: str) -> bool:
        return not source.column or any(match_name(one, [name]) for one in wanted)

    table, first = read_list(file, folder, "genotypes", effect.levels.labels, also)
    for name in wanted:
        if not table.has(name):
            raise SettingError(SOURCE, table.no_such_column(name))
    animal = match_name(animal or first, table.header) or first
    columns = source.column or [one for one in table.header if one not in (animal, "")]
    if not source.column and len(columns) != 1:
        raise SettingError(
            SOURCE,
            f"{table.name} must have a header and two columns, the animal and its genotype. "
            "Otherwise add `column: NAME`, or `column: [NAME, NAME]` for one allele in each; "
            "`columns` names those of a file without a header.",
        )
    return table, animal, columns


def _copies(
    table: Table, columns: list[str], source: TypingSource
) -> tuple[tuple[str, str], Longs]:
    """The alleles, and by row the copies of the second."""
    texts = [table.text(one, source.missing) for one in columns]
    codes, labels = encode(pc.binary_join_element_wise(*texts, "/"))
    # pandas writes whole numbers as 1.0 in a column with gaps.
    spellings = [re.sub(r"(?<=\d)\.0+(?=/|$)", "", one) for one in labels.to_pylist()]
    if not spellings:
        raise InputError(f"{table.name} has no genotype in '{columns[0]}'. {FORMS}")
    rows = np.bincount(codes + 1)[1:]
    as_counts = 2 * sum(rows[[one in COUNTS for one in spellings]]) > rows.sum()
    # Among pairs of alleles, the commonest code for a failed typing is 0.
    as_counts &= any(one in ("1", "2") for one in spellings) or spellings == ["0"]
    pairs = [COUNTS.get(one, []) if as_counts else _alleles(one) for one in spellings]
    seen = Counter[str]()
    for pair, count in zip(pairs, rows, strict=True):
        seen.update(dict.fromkeys(pair, count))
    failed = not as_counts and bool(seen.keys() - {"0", "1"})
    alleles = sorted([one for one, _ in seen.most_common() if one != "0" or not failed][:2])
    alleles = ["0", "1"] if as_counts else alleles
    untyped = np.array(
        [failed and "0" in (*pair, one) for pair, one in zip(pairs, spellings, strict=True)]
    )
    known = np.array([len(pair) == 2 and set(pair) <= set(alleles) for pair in pairs])
    kind = "0, 1 or 2" if as_counts else f"two alleles out of {' and '.join(alleles) or 'two'}"
    table.refuse(np.append(~known & ~untyped, False)[codes], columns[0], f"is not {kind}", FORMS)

    counted_allele = source.allele or alleles[-1]
    if counted_allele not in alleles and len(alleles) == 2:
        raise SettingError(
            (*SOURCE, "allele"),
            f"{table.name} has no allele '{counted_allele}'. {suggestion(counted_allele, alleles)}",
        )
    other = next((one for one in alleles if one != counted_allele), "other")
    copies = np.where(untyped, UNTYPED, [pair.count(counted_allele) for pair in pairs])
    return (other, counted_allele), np.append(copies, UNTYPED)[codes]


def _alleles(genotype: str) -> list[str]:
    """Empty unless it names two."""
    parts = re.split(r"\s*[/|:_,;]\s*|\s+|(?<=\w)-(?=\w)", genotype)
    if len(parts) == 1 and (halves := re.fullmatch(r"(\D\d+)(\D\d+)|(.)(.)", genotype)):
        parts = list(filter(None, halves.groups()))
    return parts if len(parts) == 2 and all(parts) else []


def _impossible(copies: Longs, effect: RandomEffectOf) -> Longs:
    """The typed animals that Mendel's law rules out, given the typings of their parents."""
    inheritance = effect.levels.inheritance
    assert inheritance
    of_parents = np.append(copies, UNTYPED)[
        np.where(inheritance.shares == 0.5, inheritance.parents, -1)
    ]
    fewest, most = (of_parents == 2).sum(axis=1), (of_parents != 0).sum(axis=1)
    return np.flatnonzero((copies != UNTYPED) & ((copies < fewest) | (copies > most)))
