"""A study seen through categories, limits or counts, with its dense posterior."""

import latent
import numpy as np
from dense import indicators
from populations import Study
from scipy import stats
from scipy.linalg import block_diag

GENETIC, PEN = np.array([[0.5, 0.2], [0.2, 0.4]]), np.array([[0.2, -0.05], [-0.05, 0.3]])
RESIDUAL = np.array([[1, 0.5], [0.5, 1]])
TYPES = {
    "gaussian": {},
    "binary": {"type": "binary"},
    "ordinal": {"type": "ordinal"},
    "logit": {"type": "ordinal", "link": "logit"},
    "censored": {"type": "censored", "lower": "lower", "upper": "upper"},
    "count": {"type": "count", "exposure": "days"},
}


class Scored:
    """A study whose traits are seen through some outcomes."""

    def __init__(self, *kinds, seed=3, linked=True):
        self.kinds, size = kinds, len(kinds)
        self.matrices = [one[:size, :size].copy() for one in (GENETIC, PEN, RESIDUAL)]
        self.study = study = Study.random(seed, size, 60, 170, self.matrices)
        records, generator = study.records, np.random.default_rng(seed)
        self.matrices[2] *= linked | np.eye(size, dtype=bool)
        records["days"] = generator.uniform(0.5, 2, len(records))
        for at, (kind, name) in enumerate(zip(kinds, study.traits, strict=True)):
            values = records[name] - 20 - 0.9 * records.herd - 0.05 * records.age
            if kind == "censored":
                grouped = generator.random(len(values)) < 0.2
                records["lower"] = values.mask(grouped, np.floor(values)).clip(upper=1)
                records["upper"] = values.mask(grouped, np.ceil(values)).clip(lower=-1)
                records.loc[records.lower >= 1, "upper"] = np.inf
                records.loc[records.upper <= -1, "lower"] = -np.inf
            elif kind == "count":
                drawn = generator.poisson(np.exp(values.fillna(0)) * records.days)
                values = values * 0 + drawn
            elif kind != "gaussian":
                values = values * 0 + np.digitize(
                    values, [0] if kind == "binary" else [-0.7, 0.4, 1]
                )
            if kind == "logit":
                self.matrices[2][at, at] = np.pi**2 / 3
            records[name] = values

    def config(self, **more):
        config = self.study.config("blup", self.matrices, **more)
        pairs = zip(self.study.traits, self.kinds, strict=True)
        config["model"]["traits"] = [{"name": name} | TYPES[kind] for name, kind in pairs]
        return config

    def cell(self, at, mean, sd, thresholds):
        records, kind = self.study.records, self.kinds[at]
        seen = records[self.study.traits[at]].notna().to_numpy()
        values = records[self.study.traits[at]].fillna(0).to_numpy()
        if kind == "gaussian":
            found = stats.norm.logpdf(values, mean, sd)
        elif kind == "censored":
            found = latent.interval(records.lower.to_numpy(), records.upper.to_numpy(), mean, sd)
        elif kind == "count":
            found = latent.count(values, mean + np.log(records.days.to_numpy()), sd)
        elif kind == "logit":
            found = latent.category(values.astype(int), thresholds, mean, 1, stats.logistic)
        else:
            found = latent.category(
                values.astype(int), thresholds[: 2 * (kind != "binary")], mean, sd
            )
        return np.where(seen, found, 0)

    def by_record(self, means, thresholds):
        """A second trait is conditioned on the first, which must then be Gaussian."""
        residual = self.matrices[2]
        total = self.cell(0, means[0], np.sqrt(residual[0, 0]), thresholds)
        if len(means) == 1:
            return total
        errors = (self.study.records.y1 - means[0]).to_numpy()
        slope = residual[0, 1] / residual[0, 0] * ~np.isnan(errors)
        sd = np.sqrt(residual[1, 1] - slope * residual[0, 1])
        return total + self.cell(1, means[1] + slope * np.nan_to_num(errors), sd, thresholds)

    def dense(self, by_record=None):
        study, traits = self.study, np.eye(len(self.kinds))
        animal = indicators(study.records.animal, study.pedigree.animal)
        pen = indicators(study.records.pen)
        return latent.DenseMode(
            np.kron(traits, study.fixed_design()),
            np.hstack([np.kron(traits, animal), np.kron(traits, pen)]),
            block_diag(
                np.kron(self.matrices[0], study.relationship),
                np.kron(self.matrices[1], np.eye(pen.shape[1])),
            ),
            by_record or self.by_record,
            len(traits),
            [1.0, 2.0] if {"ordinal", "logit"} & set(self.kinds) else [],
        )

    def columns(self, results, kind):
        return self.study.columns(results, kind).T.ravel()
