"""Random combinations of every kind of term, each with a dense twin built from definitions."""

import numpy as np
import pandas as pd
from dense import DenseModel, Effect, indicators
from numpy.polynomial.legendre import legval
from populations import random_covariance, random_pedigree
from scipy.linalg import block_diag

ANIMALS, FOUNDERS = 70, 10
PEDIGREES = [
    "plain", "fixed groups", "coded groups", "random groups", "metafounders", "selfing", "clones",
    "no inbreeding", "matrix", "singular matrix", "inverse",
]  # fmt: skip


def curve_values(settings, x):
    if settings is None:
        return np.ones((len(x), 1))
    if "legendre" in settings:
        orders = np.eye(settings["legendre"] + 1)
        return np.column_stack(
            [legval(x / 5 - 1, one) * np.sqrt(k + 0.5) for k, one in enumerate(orders)]
        )
    if "spline" in settings:
        return np.column_stack([1 - x / 10, x / 10])
    return np.column_stack([np.ones(len(x)), x])


def tabular(sire, dam, base, selfing=0.0):
    """A where the first animals are related as `base`, and an unknown sire may be the dam."""
    a = np.zeros((len(sire) + 1,) * 2)
    a[: len(base), : len(base)] = base
    for i in range(len(base), len(sire)):
        s, d = sire[i], dam[i]
        chance = np.broadcast_to(selfing, len(sire))[i] if s < 0 else 0.0
        a[i, :i] = a[:i, i] = (a[s, :i] + (1 + chance) * a[d, :i]) / 2
        a[i, i] = 1 + (a[s, d] + chance * a[d, d]) / 2
    return a[:-1, :-1]


def parent_average(sire, dam):
    average = np.zeros((len(sire), len(sire) + 1))
    for parents in (sire, dam):
        np.add.at(average, (np.arange(len(sire)), parents), 0.5)
    return average[:, :-1]


class Scenario:
    """`settings` lists the config's sections that take a variance, in the order of `truth`."""

    def __init__(self, seed, pedigree=None, size=150, **forced):
        self.generator = generator = np.random.default_rng(seed)
        self.features = set()

        def chance(name, probability):
            if forced.get(name, generator.random() < probability):
                self.features.add(name)
            return name in self.features

        self.kind = pedigree or PEDIGREES[seed % len(PEDIGREES)]
        self.traits = ["y1", "y2"] if chance("two traits", 0.5) else ["y1"]
        self._make_pedigree()
        on_pedigree = "pedigree" in self.tables
        self.animal = generator.integers(FOUNDERS, ANIMALS, size)
        self.records = records = pd.DataFrame(
            {
                "animal": self.ids[self.animal],
                "herd": generator.integers(4, size=size),
                "stage": generator.choice(["early", "late"], size),
                "time": generator.uniform(0, 10, size),
                "age": generator.normal(50, 5, size),
                "w1": generator.uniform(0.5, 4, size),
                "w2": generator.uniform(10, 50, size),
            }
        )
        self.model = {"traits": self.traits, "fixed": ["herd"], "random": {}, "residual": {}}
        self.effects = []
        self._add_animal(chance("maternal", 0.4), chance("curve", 0.3))
        if chance("site", 0.4):
            records["site"], records["family"] = generator.integers(4, size=(2, size))
            self._add(
                "site", {"column": "site*family"}, indicators(4 * records.site + records.family)
            )
        if chance("mates", 0.3):
            records["mate1"], records["mate2"] = generator.integers(1, 15, size=(2, size))
            z = indicators(records.mate1, range(15)) + 0.5 * indicators(records.mate2, range(15))
            self._add("mates", {"columns": {"mate1": 1, "mate2": 0.5}, "traits": ["y1"]}, z)
        if on_pedigree and self.kind != "clones" and chance("dominance", 0.3):
            self._add_dominance()
        self._add_fixed(chance("fixed curve", 0.5))
        self._add_residual(chance("classes", 0.3), chance("weights", 0.4))
        self.settings = [*self.model["random"].values(), self.model["residual"]]
        self._simulate()
        self.data = (
            self._split_files() if len(self.traits) > 1 and chance("files", 0.3) else records
        )

    def config(self, method, given=False, **more):
        model = self.model | {
            "random": {name: dict(one) for name, one in self.model["random"].items()}
        }
        model["residual"] = dict(model["residual"])
        if given:
            for settings, matrix in zip(model["random"].values(), self.truth, strict=False):
                settings |= {"variance": matrix, "estimate": False}
            own = self.truth[len(model["random"]) :]
            variance = dict(zip(["early", "late"], own, strict=True)) if len(own) > 1 else own[0]
            model["residual"] |= {"variance": variance, "estimate": False}
        return self.tables | {"data": self.data, "model": model, "method": method} | more

    def dense(self):
        response = self.records[self.traits].to_numpy()
        designs = [self.design] * len(self.traits)
        return DenseModel(response, designs, self.effects, self.classes, self.weights)

    def breeding_values(self, matrices):
        """The values, their error variances and their prior variances, by animal and component."""
        dense, effect = self.dense(), self.effects[0]
        prior = np.outer(np.diag(effect.relationship), np.diag(matrices[0]))
        if effect.groups is None:
            values, errors = dense.predictions(matrices, 0)
        else:
            values, errors = self._with_fixed_groups(dense, matrices)
        return values[self.level], errors[self.level], prior[self.level]

    def reported(self, results, kind):
        table = results.breeding_values.set_index("animal").loc[self.ids]
        return table.filter(regex=f"^{kind}_y").to_numpy()

    def _make_pedigree(self):
        generator, kind = self.generator, self.kind
        sire, dam = random_pedigree(generator, ANIMALS, FOUNDERS, unknown=0.15)
        self.ids = np.array([f"a{index}" for index in range(ANIMALS)])
        named, year = np.append(self.ids, "0"), 2000 + np.arange(ANIMALS) // 35
        self.level = np.arange(ANIMALS)
        extra = {}
        if kind == "clones":  # Two childless animals become clones of others.
            childless = np.setdiff1d(self.level, [sire, dam])[-2:]
            self.level[childless] = [20, 21]
            sire[childless] = dam[childless] = -1
            extra["ortet"] = np.where(self.level == np.arange(ANIMALS), "", self.ids[self.level])
        frame = pd.DataFrame(
            {"animal": self.ids, "sire": named[sire], "dam": named[dam], "year": year} | extra
        )
        self.group = np.column_stack([year - 2000, year - 1998])  # of an unknown sire and dam
        codes = ["G0", "G1", "G2", "G3"]
        if kind in ("coded groups", "metafounders"):
            frame["sire"] = np.where(sire < 0, np.array(codes)[self.group[:, 0]], frame.sire)
            frame["dam"] = np.where(dam < 0, np.array(codes)[self.group[:, 1]], frame.dam)
        self.gamma = 0.3 * random_covariance(generator, 4) + 0.1
        self.sire, self.dam = sire, dam
        settings = {
            "fixed groups": {"groups": {"by": "year"}},
            "coded groups": {"groups": {"codes": codes}},
            "random groups": {"groups": {"by": "year", "breaks": [2001], "random": True}},
            "metafounders": {"metafounders": {"codes": codes, "gamma": self.gamma}},
            "selfing": {"selfing_rate": 0.3},
            "clones": {"clone_of": "ortet"},
            "no inbreeding": {"inbreeding": False},
        }
        self.tables = {
            "pedigree": {"file": frame.sample(frac=1, random_state=0)} | settings.get(kind, {})
        }
        if "matrix" in kind or kind == "inverse":
            self.tables = {}

    def _add_animal(self, maternal, curved):
        sire, dam, group, kind = self.sire, self.dam, self.group, self.kind
        settings, animal = {"relationship": "pedigree"}, self.level[self.animal]
        rearing = dam[animal]
        if maternal and self.tables:  # Each unknown dam becomes a founder of her progeny's group.
            orphans = np.unique(animal[rearing < 0])
            count = len(orphans)
            sire, dam = (
                np.concatenate([np.full(count, -1), np.where(p < 0, -1, p + count)])
                for p in (sire, dam)
            )
            dam[orphans + count] = np.arange(count)
            group = np.vstack([group[orphans][:, [1, 1]], group])
            self.level, animal = self.level + count, animal + count
            rearing = dam[animal]
        elif maternal:
            rearing = self.generator.integers(ANIMALS, size=len(animal))
            self.records["dam"] = self.ids[rearing]

        flow = np.linalg.inv(np.eye(len(sire)) - parent_average(sire, dam))
        self.shares = shares = flow @ sum(
            (p < 0)[:, None] * np.eye(4)[g] / 2 for p, g in zip((sire, dam), group.T, strict=True)
        )
        # An added dam changes no relationship, so she is never selfed.
        selfing = 0.3 * (kind == "selfing") * (dam >= len(dam) - ANIMALS)
        a = tabular(sire, dam, np.zeros((0, 0)), selfing)
        if kind == "random groups":
            a = a + shares @ shares.T
        elif kind == "metafounders":
            full = (
                np.append([-1] * 4, np.where(p < 0, g, p + 4))
                for p, g in zip((sire, dam), group.T, strict=True)
            )
            a = tabular(*full, self.gamma)[4:, 4:]
        elif kind == "no inbreeding":
            a = flow * (1 - (sire >= 0) / 4 - (dam >= 0) / 4) @ flow.T
        elif not self.tables:
            if kind == "singular matrix":
                markers = self.generator.normal(size=(ANIMALS, 40))
                a = markers @ markers.T / 40
            rows, columns = np.tril_indices(ANIMALS)
            values = (np.linalg.inv(a) if kind == "inverse" else a)[rows, columns]
            table = pd.DataFrame({"a": self.ids[rows], "b": self.ids[columns], "value": values})
            settings["relationship"] = {kind.split()[-1]: table[table.value.abs() > 1e-12]}

        curves = [{"legendre": 1, "range": [0, 10]}, {"degree": 1}, {"spline": [0, 10]}]
        curve = curves[self.generator.integers(3)] if curved else None
        settings |= {"curve": curve | {"column": "time"}} if curve else {}
        functions = curve_values(curve, self.records.time.to_numpy()).T[:, :, None]
        self.moments = functions[:, :, 0] @ functions[:, :, 0].T / len(animal)
        parts = [(trait, animal) for trait in range(len(self.traits))]
        if maternal:
            settings["maternal"] = {"column": "dam", "traits": ["y1"]}
            parts.append((0, rearing))
        components = [
            (trait, one * np.eye(len(a))[levels]) for trait, levels in parts for one in functions
        ]
        self.model["random"]["animal"] = settings
        self.effects.append(
            Effect(components, a, shares if kind in ("fixed groups", "coded groups") else None)
        )

    def _add(self, name, settings, z, relationship=None):
        traits = range(len(settings.get("traits", self.traits)))
        self.model["random"][name] = settings
        self.effects.append(
            Effect(
                [(t, z) for t in traits],
                np.eye(z.shape[1]) if relationship is None else relationship,
            )
        )

    def _add_dominance(self):
        a = np.pad(tabular(self.sire, self.dam, np.zeros((0, 0))), (0, 1))
        s, d = self.sire, self.dam
        matrix = (a[np.ix_(s, s)] * a[np.ix_(d, d)] + a[np.ix_(s, d)] * a[np.ix_(d, s)]) / 4
        np.fill_diagonal(matrix, 1)
        settings = {"column": "animal", "relationship": "dominance", "traits": ["y1"]}
        self._add("dominance", settings, np.eye(ANIMALS)[self.animal], matrix)

    def _add_fixed(self, curved):
        records = self.records
        columns = [indicators(records.herd), records[["age"]], records[["age"]] ** 2]
        self.model["covariates"] = [{"column": "age", "degree": 2}]
        if curved:
            curve = {"legendre": 2, "range": [0, 10]}
            self.model["covariates"].append(curve | {"column": "time", "within": "stage"})
            values = curve_values(curve, records.time.to_numpy())[:, 1:]
            stages = indicators(records.stage)
            columns += [stages, *(values * stage[:, None] for stage in stages.T)]
        self.design = np.hstack(columns)

    def _add_residual(self, classes, weighted):
        self.classes = self.records.stage.to_numpy(str) if classes else None
        self.weights = self.records[["w1", "w2"]].to_numpy() if weighted else None
        self.model["residual"] |= {"by": "stage"} if classes else {}
        self.model["residual"] |= (
            {"weights": dict(zip(self.traits, ["w1", "w2"], strict=False))} if weighted else {}
        )

    def _simulate(self):
        generator, records = self.generator, self.records
        records[self.traits] = 0.0
        dense = self.dense()
        self.truth = []
        for effect in dense.effects:
            traces = np.array([np.sum(z @ effect.relationship * z) for _, z in effect.components])
            scale = np.sqrt(len(records) / traces)
            self.truth.append(random_covariance(generator, len(scale)) * np.outer(scale, scale))
        values = np.linalg.cholesky(dense.covariance(self.truth)) @ generator.normal(
            size=len(dense.y)
        )
        values = values.reshape(len(self.traits), -1).T + (10 + records.herd.to_numpy()[:, None])
        values[:, 1:][generator.random(values[:, 1:].shape) < 0.2] = np.nan
        records[self.traits] = values

    def _split_files(self):
        """The first rows go in a file of their own that holds only the first trait."""
        self.records.loc[:39, "y2"] = np.nan
        first = self.records[:40].drop(columns=["y2", "w2"])
        return [{"file": first, "traits": ["y1"]}, {"file": self.records[40:]}]

    def _with_fixed_groups(self, dense, matrices):
        """Generalised least squares for the groups, under the constraint that defines the base."""
        effect, g = self.effects[0], matrices[0]
        x = block_diag(*(self.design[rows] for rows in dense.seen.T))
        by_group = np.hstack([z @ effect.groups for z in dense.z[0]])
        both = np.hstack([x, by_group]) / np.linalg.norm(np.hstack([x, by_group]), axis=0)
        _, values, right = np.linalg.svd(both)
        null = (
            right[len(values[values > 1e-9]) :] / np.linalg.norm(np.hstack([x, by_group]), axis=0)
        )[:, x.shape[1] :]
        sizes = np.bincount(self.group[np.column_stack([self.sire, self.dam]) < 0])
        _, values, right = np.linalg.svd(
            null
            @ np.kron(np.kron(np.eye(len(g) // len(self.moments)), self.moments), np.diag(sizes))
        )
        allowed = right[len(values[values > 1e-7]) :].T

        x = np.linalg.svd(x, full_matrices=False)[0][:, : np.linalg.matrix_rank(x)]
        design = np.hstack([x, by_group @ allowed])
        inverse = np.linalg.inv(dense.covariance(matrices))
        covariance = np.linalg.inv(design.T @ inverse @ design)
        fixed = covariance @ design.T @ inverse @ dense.y
        values, errors = dense.predictions(matrices, 0)
        for component, rows in enumerate(np.split(allowed, len(g))):
            share = np.hstack([np.zeros((len(values), x.shape[1])), effect.groups @ rows])
            with_y = effect.relationship @ sum(
                entry * z.T for entry, z in zip(g[component], dense.z[0], strict=True)
            )
            overlap = with_y @ inverse @ design
            values[:, component] += share @ fixed
            errors[:, component] += np.sum((share - 2 * overlap) @ covariance * share, axis=1)
        return values, errors
