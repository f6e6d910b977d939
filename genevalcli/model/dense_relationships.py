"""Relationships that are not a pedigree's A: dominance, and the user's own matrix or inverse."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from scipy.linalg import lapack

from genevalcli.compiled import Floats2, Longs, Longs2
from genevalcli.config.schema import OwnRelationship
from genevalcli.errors import InputError
from genevalcli.io.delimited import DelimitedText
from genevalcli.io.labels import encode_sorted
from genevalcli.io.numbers import parse_numbers
from genevalcli.io.table import Table
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.symbolic import MAX_WIDTH, analyse
from genevalcli.machine import blas_threads, granted_threads, require_memory
from genevalcli.model.relationship import Relationship
from genevalcli.pedigree.ancestry import inbreeding, mendelian_variances, pass_down, with_ancestors

# For each pair of levels of a dense relationship, with the equations' indices and working copies.
BYTES_PER_PAIR = 130
# Eigenvalues, over the mean diagonal: below the first is zero, and below the second is an error.
NULL_EIGENVALUE = 1e-8
NEGATIVE_EIGENVALUE = -1e-3


def dominance(parents: Longs2, animals: Longs, unrelated: int) -> tuple[Relationship, int]:
    """D among some animals and some unrelated ones, and the number of levels before them.

    D_ij = (a_ss' a_dd' + a_sd' a_ds') / 4 off the diagonal, and 1 on it. Full sibs share all of
    that, so the leading levels are their families, and only those are dense.
    """
    complete = (parents[animals] >= 0).all(axis=1)
    matings, family = np.unique(np.sort(parents[animals[complete]]), axis=0, return_inverse=True)
    ancestors = np.append(with_ancestors(parents, matings.ravel(), None), False)
    count = int(ancestors.sum())
    require_memory(
        BYTES_PER_PAIR * len(matings) ** 2 + 16 * count**2,
        f"Dominance among {len(matings):,} full-sib families",
        "Use fewer years of records, or fit the family as an independent effect.",
    )

    number = np.where(ancestors, np.cumsum(ancestors) - 1, -1)
    lines, halves = number[parents[ancestors[:-1]]], np.full((count, 2), 0.5)
    additive = np.diag(mendelian_variances(lines, 0.5, 1 + inbreeding(lines)) if count else [])
    for _ in range(2):  # A = T D T'
        additive = np.ascontiguousarray(additive.T)
        pass_down(lines, halves, additive)
    sire, dam = number[matings].T
    shared = additive[np.ix_(sire, sire)] * additive[np.ix_(dam, dam)]
    shared += additive[np.ix_(sire, dam)] * additive[np.ix_(dam, sire)]
    shared /= 4
    own = np.ones(len(animals) + unrelated)
    own[np.flatnonzero(complete)] -= np.diag(shared)[family]
    if own.min() < 0.05:
        raise InputError(
            "The pedigree is too inbred for its dominance relationships, whose formula holds only "
            "with little inbreeding. Fit the family as an independent effect."
        )

    between, log_determinant = _inverse(shared)
    places = (np.flatnonzero(complete), family)
    to_family = sp.csr_array((np.ones(len(family)), places), shape=(len(own), len(matings)))
    root = sp.diags_array(own**-0.5) @ sp.hstack([-to_family, sp.eye_array(len(own))], format="csr")
    precision = root.T @ root + sp.block_diag(
        [sp.csr_array(between), sp.csr_array((len(own),) * 2)]
    )
    variances = np.concatenate([np.diag(shared), np.ones(len(own))])
    return Relationship(precision.tocsr(), log_determinant + np.log(own).sum(), variances), len(
        matings
    )


def read_relationship(
    source: OwnRelationship, folder: Path
) -> tuple[pa.Array, Relationship, Table]:
    """The IDs of a file of `id, id, value` rows, their relationship, and the table."""
    table, ids, lower = _read_triplets(source, folder)
    if source.inverse:
        return ids, _from_inverse(table.name, lower), table
    require_memory(
        BYTES_PER_PAIR * len(ids) ** 2,
        f"The relationship matrix of {len(ids):,} IDs in {table.name}",
        "Give its inverse, if that is sparse, or leave out the IDs without records.",
    )
    with blas_threads(granted_threads.get()):
        values, vectors = np.linalg.eigh(lower.toarray())
        scale = values.mean()
        if values[0] < NEGATIVE_EIGENVALUE * scale:
            raise InputError(
                f"{table.name} is not a possible relationship matrix: its smallest eigenvalue is "
                f"{values[0]:.3g}. Check that no rows are missing, since absent pairs count as 0."
            )
        # Raising null eigenvalues to a floor lets the direct solver use an inverse, and changes
        # no result in its first seven digits. Iterative methods use the factor, which is exact.
        floored = np.maximum(values, NULL_EIGENVALUE * scale)
        precision = sp.csr_array((vectors / floored) @ vectors.T)
    factor = (vectors * np.sqrt(floored))[:, values > NULL_EIGENVALUE * scale]
    return ids, Relationship(precision, np.log(floored).sum(), lower.diagonal(), factor), table


def with_unrelated(relationship: Relationship, count: int) -> Relationship:
    """Add unrelated levels of average variance at the end."""
    if not count:
        return relationship
    variance, factor = relationship.variances.mean(), relationship.factor
    extra = sp.eye_array(count)
    return Relationship(
        sp.block_diag([relationship.precision, extra / variance], format="csr"),
        relationship.log_determinant + count * np.log(variance),
        np.append(relationship.variances, np.full(count, variance)),
        None if factor is None else sp.block_diag([factor, extra * np.sqrt(variance)]).toarray(),
    )


def _inverse(matrix: Floats2) -> tuple[Floats2, float]:
    if not len(matrix):
        return matrix, 0.0
    with blas_threads(granted_threads.get() if len(matrix) < 3 * MAX_WIDTH else 1):
        factor = np.linalg.cholesky(matrix)
        lower = np.tril(lapack.dpotri(factor, lower=True)[0])
    return lower + np.tril(lower, -1).T, 2 * float(np.log(np.diag(factor)).sum())


def _read_triplets(own: OwnRelationship, folder: Path) -> tuple[Table, pa.Array, sp.csr_array]:
    source = own.matrix or own.inverse
    assert source

    def three(header: list[str]) -> list[str]:
        named = [name for name in header if name]
        if len(named) != 3:
            raise InputError(
                f"A relationship file needs three columns, `id, id, value`, with a row for each "
                f"pair. This one has {len(named)}: {', '.join(named[:5])}."
            )
        return named

    def name_columns(text: DelimitedText, line: int) -> list[str] | None:
        value = text.first_rows[line][2:3]
        numeric = value and np.isfinite(
            parse_numbers(pa.array([value[0].replace(",", ".")]), None, ".")[0]
        )
        return ["id1", "id2", "value"] if numeric else None

    table = source.read(folder, "relationship", [], select=three, name_columns=name_columns)
    names = three(table.header)
    values = table.numbers(names[2])
    codes, ids = encode_sorted(pa.concat_arrays([table.text(name) for name in names[:2]]))
    this, that = codes.reshape(2, -1)
    for name, empty in zip(names, (this < 0, that < 0, np.isnan(values)), strict=True):
        table.refuse(empty, name, "is empty", "Give two IDs and a value on every row.")

    keys = np.maximum(this, that) * len(ids) + np.minimum(this, that)
    keys, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    table.refuse(
        np.abs(values - values[first][pair]) > 1e-6 * np.abs(values).max(),
        names[2],
        "differs from an earlier value for the same pair",
        "Give each pair once, or the same value both ways.",
    )
    lower = sp.csr_array((values[first], np.divmod(keys, len(ids))), shape=(len(ids),) * 2)
    if not (lower.diagonal() > 0).all():
        raise InputError(
            f"{table.name}: '{ids[int(lower.diagonal().argmin())]}' needs a row with itself, "
            "whose value is above 0."
        )
    return table, ids, lower


def _from_inverse(name: str, lower: sp.csr_array) -> Relationship:
    precision = (lower + sp.tril(lower, -1).T).tocsr()
    factor = Factor(analyse(precision.astype(bool), np.ones(lower.shape[0], np.int64)))
    entries = precision.tocoo()
    factor.values[factor.analysis.locate(*entries.coords)] = entries.data
    try:
        factor.factorise()
        if (factor.diagonal**2 < 1e-12 * lower.diagonal()).any():
            raise np.linalg.LinAlgError
    except np.linalg.LinAlgError:
        raise InputError(
            f"{name} is not positive definite, so it is not the inverse of a relationship matrix. "
            "Check that no rows are missing, or give the matrix itself with `matrix: FILE`."
        ) from None
    log_determinant = -2 * float(np.log(factor.diagonal).sum())
    factor.invert()
    return Relationship(precision, log_determinant, factor.diagonal)
