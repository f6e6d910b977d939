"""Breed shares and heterosis, traced from the founders."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.errors import InputError
from genevalcli.io.labels import encode_sorted
from genevalcli.pedigree.ancestry import pass_down
from genevalcli.pedigree.building import Pedigree

MAX_BREEDS = 200


def breed_composition(
    pedigree: Pedigree, column: str, animals: Longs
) -> tuple[pa.Array, Floats2, Floats]:
    """The breeds, and for some animals their share of each and their expected heterozygosity.

    An unknown parent is taken to be of the breed written for its progeny.
    """
    parents = pedigree.parents
    incomplete = (parents < 0).any(axis=1)
    codes = np.full(len(parents), -1)
    codes[incomplete], breeds = encode_sorted(pedigree.origins(column).filter(incomplete))
    if len(breeds) > MAX_BREEDS:
        raise InputError(f"'{column}' holds {len(breeds):,} breeds, and {MAX_BREEDS} is the limit.")
    own = np.eye(len(breeds) + 1)[codes]  # The last column is for a breed that is not given.
    shares = own * (parents < 0).mean(axis=1, keepdims=True)
    pass_down(parents, np.full(parents.shape, 0.5), shares)

    untraced = animals[shares[animals, -1] > 0]
    if len(untraced):
        founder = untraced[0]
        while not (incomplete[founder] and codes[founder] < 0):
            founder = next(one for one in parents[founder] if one >= 0 and shares[one, -1] > 0)
        raise InputError(
            f"{pedigree.where(founder)}: '{pedigree.ids[founder]}' lacks a parent and has no "
            f"'{column}', so the breeds of {len(np.unique(untraced)):,} recorded animals, such as "
            f"'{pedigree.ids[untraced[0]]}', cannot be traced. Give every founder a breed."
        )
    sire, dam = (
        np.where(side[:, None] < 0, own[animals], shares[side]) for side in parents[animals].T
    )
    return breeds, shares[animals, :-1], 1 - np.sum(sire * dam, axis=1)
