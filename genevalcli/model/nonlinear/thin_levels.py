"""Levels of a fixed class whose records cannot determine a curve of their own.

A herd's youngest calves say nothing of their mature weight, so its estimate could go to infinity.
"""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.errors import counted, listing
from genevalcli.model.fixed_settings import FixedClass
from genevalcli.model.nonlinear.shapes import Curve
from genevalcli.model.nonlinear.starts import Starts, products_by_subject

# A level is thin if its error is this wide, in SDs between subjects, and one standard error
# changes the curve's gradient by this share. Then a few more of them can lead out of bounds.
WIDE, BENT = 2.0, 0.5
# An error of this many SDs stands for no information at all.
UNKNOWN = 1e4
TIMES = 20


class ThinLevels:
    def __init__(self, curve: Curve, starts: Starts, times: Floats, subject: Longs) -> None:
        self._centre, count = starts.theta.mean(axis=0), len(curve.names)
        spread = np.cov(starts.theta.T, bias=True) + starts.uncertainty
        self._scales, varying = np.sqrt(np.diag(spread)), ~curve.common / np.sqrt(np.diag(spread))
        gradients = curve.at(times).linearised(self._centre)[1] * self._scales[:, None]
        products = products_by_subject(gradients, subject) / starts.variance
        # What a subject says of its level, from which its own parameters depart.
        blurred = np.eye(count) + products @ (spread * np.outer(varying, varying))
        self._information = np.linalg.solve(blurred, products)
        self._formula = curve.at(np.quantile(times, (np.arange(TIMES) + 0.5) / TIMES))

    def __call__(self, one: FixedClass) -> str | None:
        """Why the class needs a prior, if it does."""
        labels, own = one.levels.labels, np.ix_(one.traits, one.traits)
        totals = np.zeros((len(labels), len(one.traits), len(one.traits)))
        np.add.at(totals, one.levels.of_record, self._information[:, *own])
        values, vectors = np.linalg.eigh(totals)
        sizes = np.maximum(values[:, 0], UNKNOWN**-2 / 2) ** -0.5
        errors = np.zeros((len(labels), len(self._centre)))
        errors[:, one.traits] = vectors[:, :, 0] * sizes[:, None]
        bent = ~(self._bending(errors * self._scales) < BENT)
        thin = np.flatnonzero((sizes > UNKNOWN) | ((sizes > WIDE) & bent))
        if not len(thin):
            return None
        return (
            f"The records of {counted(len(thin), 'level')} of {one.name} "
            f"({listing(labels.take(thin[:20]).to_pylist(), len(thin))}) are too few, or too close "
            "in time, to determine a curve"
        )

    def _bending(self, errors: Floats2) -> Floats:
        """By level, the largest relative change of any parameter's gradient, either way."""
        usual = self._formula.linearised(self._centre)[1][:, None, None]
        moved = self._formula.linearised((self._centre + np.array([errors, -errors]))[:, :, None])
        with np.errstate(all="ignore"):
            changes = np.linalg.norm(moved[1] - usual, axis=-1)
            return np.max(changes / np.maximum(np.linalg.norm(usual, axis=-1), 1e-300), axis=(0, 1))
