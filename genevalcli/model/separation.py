"""Fixed effects that have no finite estimate, because records bound them on one side only."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.linalg.rank import LeastSquares
from genevalcli.model.records import Records

# Each round takes a separated record one logit further. What needs more is as good as separated.
ROUNDS = 15


@dataclass(frozen=True)
class Bounds:
    """What holds a trait's latent values in, by record. Where it is missing, nothing does."""

    below: Flags
    above: Flags
    codes: Longs | None  # of categories, whose thresholds can move too
    lowest: str  # what a record is that has no bound below
    highest: str

    @classmethod
    def of(cls, records: Records, trait: int) -> "Bounds | None":
        seen, values = records.observed[:, trait], records.response[:, trait]
        if names := records.traits.categories.get(trait):
            codes = np.where(seen, values, 0).astype(np.int64)
            return cls(values > 0, values < len(names) - 1, codes, names[0], names[-1])
        if trait in records.limits:
            below, above = np.isfinite(records.limits[trait]) & seen
            if (below != above).any():
                return cls(below, above, None, "censored on the left", "censored on the right")
        if records.traits.settings[trait].type == "count" and (values == 0).any():
            return cls(values > 0, seen, None, "0", "")
        return None


def drifting_direction(design: sp.csr_array, rows: Flags, bounds: Bounds) -> Floats | None:
    """Coefficients that can grow for ever without making any record less likely, if there are any.

    `design` has a row for each record in `rows`. With a row of A for each bound, such a direction
    has Ab ≥ 0. By Stiemke's lemma there is none if A'r = 0 for some r > 0, and Newton's method on
    Σ log expit(Ab) finds that r within a round or three. Otherwise its steps settle on b.
    """
    below, above = np.flatnonzero(bounds.below[rows]), np.flatnonzero(bounds.above[rows])
    sides = [design[below], design[above]]
    if bounds.codes is not None and (top := bounds.codes.max()) > 1:
        codes, free = bounds.codes[rows], sp.eye_array(top, top - 1, k=-1, format="csr")
        sides = [
            sp.hstack([side, -free[at]], format="csr")
            for side, at in zip(sides, (codes[below] - 1, codes[above]), strict=True)
        ]
    signed = sp.vstack([sides[0], -sides[1]], format="csr")
    nothing = np.zeros(signed.shape[1], bool)
    step, margins, rank = np.zeros(signed.shape[1]), np.zeros(signed.shape[0]), 0
    for _ in range(ROUNDS):
        chances = 1 / (1 + np.exp(-np.clip(margins, -30, 30)))
        roots = np.sqrt(chances * (1 - chances))
        weighted = signed.copy()
        weighted.data *= np.repeat(roots, np.diff(signed.indptr))
        least_squares = LeastSquares(weighted, nothing, nothing)
        if (
            ~least_squares.dependent
        ).sum() < rank:  # The records that held it have lost all weight.
            break
        rank = (~least_squares.dependent).sum()
        step = least_squares.solve((1 - chances) / roots)
        moves = signed @ step
        if (chances * moves).max() < 0.9:
            return None
        margins += moves
    return step[: design.shape[1]]
