"""What stands behind unknown parents: groups, metafounders, or nothing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Floats2, Longs, Longs2
from genevalcli.config.matrices import checked_matrix
from genevalcli.config.schema import Groups, PedigreeSource
from genevalcli.errors import InputError, SettingError, listing
from genevalcli.io.labels import encode_sorted
from genevalcli.io.table import match_name
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.reading import base_codes

MAX_GROUPS = 2000
# Unknown parents after the base years are worth a warning from this share of the animals on.
NOTABLE_SHARE = 0.02
NOTABLE_COUNT = 20


@dataclass(frozen=True)
class Base:
    kind: Literal["fixed", "random", "metafounders"]
    labels: pa.Array
    of_parent: Longs2  # by genotype and parent: its group, or -1
    covariance: Floats2  # among the groups, in genetic variances; unused for fixed groups


def base_of(
    pedigree: Pedigree, source: PedigreeSource, gamma: Floats2 | None = None
) -> Base | None:
    """`gamma` is the estimate, if the config asks for one."""
    key = ("pedigree", "groups" if source.groups else "metafounders")
    if source.groups and source.groups.by:
        of_parent, labels = _groups_by_value(pedigree, source, source.groups)
    elif pedigree.coded is not None:
        codes = base_codes(source)
        unused = [code for at, code in enumerate(codes) if not (pedigree.coded == at).any()]
        of_parent = pedigree.coded
        if source.groups and source.depth:  # Groups may stand behind ancestors that were left out.
            used = np.array([code not in unused for code in codes])
            of_parent = np.append(np.cumsum(used) - 1, -1)[of_parent]
            codes = [code for code in codes if code not in unused]
        elif unused:
            raise SettingError(
                (*key, "codes"),
                f"{listing(unused)} is repeated, or is no animal's parent in "
                f"{pedigree.source.table.name}. Correct the spelling, or remove it.",
            )
        # Beside fixed groups, the other unknown parents are one more. Left as the base, however
        # few they were, every error would be measured against them.
        rest = (of_parent < 0) & (pedigree.parents < 0)
        if source.groups and not source.groups.random and rest.any():
            of_parent, codes = np.where(rest, len(codes), of_parent), [*codes, "no code"]
        labels = pa.array(codes)
    else:
        return None
    if not len(labels):
        return None
    if len(labels) > MAX_GROUPS:
        raise SettingError(
            key,
            f"this makes {len(labels):,} groups, and {MAX_GROUPS:,} is the limit. Use `breaks`.",
        )

    if not source.metafounders:
        kind: Literal["fixed", "random"] = (
            "random" if source.groups and source.groups.random else "fixed"
        )
        return Base(kind, labels, of_parent, np.eye(len(labels)))
    if source.metafounders.gamma != "estimate":
        gamma = checked_matrix(source.metafounders.gamma, labels.to_pylist(), (*key, "gamma"))
    elif gamma is None:
        raise SettingError(key, "only a run with genotypes can estimate `gamma`. Give it here.")
    if np.linalg.eigvalsh(gamma)[0] < 1e-8 or gamma.max() >= 2:
        raise SettingError(
            (*key, "gamma"),
            "`gamma` must be positive definite, with entries under 2. Merge metafounders that "
            "are the same, and write 0 as the parent for one whose gamma is 0.",
        )
    return Base("metafounders", labels, of_parent, gamma)


def late_unknown_parents(
    pedigree: Pedigree, source: PedigreeSource, takes_groups: bool
) -> list[str]:
    """A warning if many animals after the base lack a parent, and nothing accounts for it."""
    if source.groups or source.metafounders:
        return []
    known = pedigree.parents >= 0
    lacking = ~known[:, 1] if source.selfing_rate else ~known.all(axis=1)
    # Without years, an animal is past the base if one of its grandparents is known.
    late = np.append(known.any(axis=1), False)[pedigree.parents].any(axis=1)
    if (births := pedigree.births()) is not None:
        years = np.floor(births)
        late |= years > np.nanmin(years[known.any(axis=1)], initial=np.inf)
    count = int((lacking & late).sum())
    if count < max(NOTABLE_COUNT, NOTABLE_SHARE * len(pedigree)):
        return []
    remedy = f"Add `groups: {{by: {source.born or 'YEAR_COLUMN'}}}` under `pedigree`."
    return [
        f"{count:,} animals ({count / len(pedigree):.0%}) born after the base generations lack a "
        "parent, which is taken to be a base animal. Under selection that biases breeding values "
        f"and heritability. {remedy if takes_groups else 'Fill in the parents that are known.'}"
    ]


def _groups_by_value(
    pedigree: Pedigree, source: PedigreeSource, groups: Groups
) -> tuple[Longs2, pa.Array]:
    """A group for each value of the columns and, unless told otherwise, each sex of parent."""
    columns, parts = groups.by or [], []
    born, births = match_name(source.born or "", columns), pedigree.births()
    numbers = {}
    for column in columns:
        if column == born and births is not None:
            numbers[column] = np.floor(births)
        elif groups.breaks:
            try:
                values = pedigree.source.table.numbers(column)
                numbers[column] = np.append(values, np.nan)[pedigree.row]
            except InputError:
                if len(columns) == 1:
                    raise
    if groups.breaks and not numbers:
        raise SettingError(("pedigree", "groups", "breaks"), "no column in `by` holds numbers.")
    # Where breeds are coded as numbers too, the breaks belong to the column that they divide.
    binned = max(numbers, key=lambda one: len(np.unique(_bins(numbers[one], groups))), default=None)
    for column in columns:
        if groups.breaks and column == binned:
            edges = [f"{edge:.15g}" for edge in groups.breaks]
            names = [f"before {edges[0]}", *(f"from {edge}" for edge in edges)]
            bins = _bins(numbers[column], groups)
            parts.append(pa.array(names).take(pa.array(bins, mask=bins < 0)))
        elif column == born:
            parts.append(pa.array(numbers[column], from_pandas=True).cast("int64").cast("string"))
        else:
            parts.append(pedigree.origins(column))
    value, labels = encode_sorted(pc.binary_join_element_wise(*parts, "*"))

    group = np.column_stack([value, value + len(labels) * groups.by_sex])
    group[value < 0] = -1
    _inherit_from_progeny(group, pedigree.parents, len(labels))
    names = [pc.binary_join_element_wise(role, labels, " ") for role in ("sire", "dam")]
    labels = pa.concat_arrays([*(names if groups.by_sex else [labels]), pa.array(["no value"])])
    group[group < 0] = len(labels) - 1

    # In a pedigree of sires and grandsires, every animal has an unknown granddam.
    unknown = (pedigree.parents < 0) | [False, source.kind == "sire-mgs"]
    used, codes = np.unique(group[unknown], return_inverse=True)
    of_parent = np.full(group.shape, -1)
    of_parent[unknown] = codes
    return of_parent, labels.take(used)


def _bins(values: Floats, groups: Groups) -> Longs:
    return np.where(np.isnan(values), -1, np.searchsorted(groups.breaks or [], values, "right"))


def _inherit_from_progeny(group: Longs2, parents: Longs2, values: int) -> None:
    """An animal without a value joins the first group that it would stand in, were it unknown."""
    while True:
        lacking = np.append(group[:, 0] < 0, False)
        progeny, side = np.nonzero(lacking[parents] & (group >= 0))
        if not len(progeny):
            return
        earliest = np.full(len(group), 2 * values)
        np.minimum.at(earliest, parents[progeny, side], group[progeny, side])
        found = earliest < 2 * values
        group[found] = earliest[found, None]
