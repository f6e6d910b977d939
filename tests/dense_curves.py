"""The curve model written out densely, in the user's units. It shares no code with geneval."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from dense import DenseModel, Effect, indicators, tabular_relationship
from growth import CURVES
from scipy.optimize import least_squares


@dataclass
class DenseCurves:
    """Sex, a breeding value and an individual effect on each parameter of `growth.herd`'s data."""

    shape: str
    pedigree: pd.DataFrame
    data: pd.DataFrame
    on_records: np.ndarray | None = None  # the design of any effects on single records
    dfs: dict = field(default_factory=dict)  # of "pe" and "residual"

    def __post_init__(self):
        self.ids = pd.Index([*self.pedigree.sire.unique(), *self.pedigree["id"]])
        sire = self.ids.get_indexer(self.pedigree.set_index("id").sire.reindex(self.ids))
        self.a = tabular_relationship(sire, np.full(len(sire), -1))
        self.subject, self.subjects = pd.factorize(self.data["id"])
        first = self.data.drop_duplicates("id")
        self.x = np.column_stack([np.ones(len(first)), first.sex == "M"])
        self.z = indicators(first["id"], self.ids)
        self.logged = np.array([True, self.shape != "wood", self.shape != "wood"])
        if self.on_records is None:
            self.on_records = np.zeros((len(self.data), 0))

    def values(self, theta):
        natural = np.where(self.logged, np.exp(theta), theta)
        return CURVES[self.shape][0](
            self.data.age.to_numpy(), *np.moveaxis(natural[..., self.subject, :], -1, 0)
        )

    def mode(self, genetic, individual, residual):
        """The parameters and breeding values, by a generic optimiser from the typical curve.

        `residual` is the records' covariance matrix.
        """
        roots = [vectors * np.sqrt(np.maximum(values, 0)) for values, vectors in
                 map(np.linalg.eigh, (genetic, individual))]  # fmt: skip
        typical = np.array(CURVES[self.shape][1])
        start, units = (
            np.where(self.logged, np.log(typical), typical),
            np.where(self.logged, 1, typical),
        )
        whitening, flow = np.linalg.inv(np.linalg.cholesky(residual)), np.linalg.cholesky(self.a)
        cuts = 3 * np.cumsum([2, len(self.a), len(self.z)])

        def parts(vectors):
            *blocks, own = np.split(vectors, cuts, axis=1)
            b, w, v = (one.reshape(len(vectors), -1, 3) for one in blocks)
            u = flow @ w @ roots[0].T
            return start + self.x @ b * units + self.z @ u + v @ roots[1].T, u, w, v, own

        def misfits(vectors):
            """A row for each vector. Their squares sum to -2 times the log posterior."""
            theta, _, w, v, own = parts(np.atleast_2d(vectors))
            left = (records - self.values(theta) - own @ self.on_records.T) @ whitening.T
            left = _with_tails(left[..., None], self.dfs.get("residual"))
            blocks = w, _with_tails(v, self.dfs.get("pe")), left
            return np.hstack([one.reshape(len(theta), -1) for one in blocks]).squeeze()

        def slopes(vector):
            return misfits(vector + 1e-30j * np.eye(len(vector))).imag.T * 1e30

        zeros, records = np.zeros(cuts[-1] + self.on_records.shape[1]), self.data.weight.to_numpy()
        found = least_squares(misfits, zeros, slopes, method="lm", xtol=1e-9, ftol=1e-13)
        return [one[0] for one in parts(found.x[None])[:2]]

    def linearised(self, theta, classes=None):
        gradients = [self.values(theta + 1e-30j * one).imag * 1e30 for one in np.eye(3)]
        response = self.data.weight.to_numpy() - self.values(theta)
        response += np.sum(np.transpose(gradients) * theta[self.subject], axis=1)

        def through(matrix):
            return [one[:, None] * matrix[self.subject] for one in gradients]

        own = np.eye(len(theta))
        effects = [
            Effect([(0, one) for one in through(self.z)], self.a),
            Effect([(0, one) for one in through(own)], own),
        ]
        design = np.hstack([*through(self.x), self.on_records])
        return DenseModel(response[:, None], [design], effects, classes)

    def read(self, results, kind="ebv"):
        """A run's parameters, and a kind of column of its breeding values."""
        names = list(dict.fromkeys(results.variance_components.trait1))[:3]
        theta = results.individual_curves.set_index("subject").loc[self.subjects, names]
        values = results.breeding_values.set_index("animal").loc[self.ids]
        return theta.to_numpy(), values[[f"{kind}_{name}" for name in names]].to_numpy()


def _with_tails(rows, df):
    """Rescaled so that their squares sum to -2 times the Student-t log density."""
    if not df:
        return rows
    squares = np.sum(rows**2, axis=-1, keepdims=True) + 1e-8
    return rows * np.sqrt((df + rows.shape[-1]) * np.log(1 + squares / df) / squares)
