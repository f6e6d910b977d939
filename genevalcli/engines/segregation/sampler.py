"""The single-site sampler with a major gene.

A round moves the gene's parameters, the variances and the residual's shape with all genotypes but
the pivots' summed out. It then draws the genotypes, and the latent parts of the residuals. What is
left is a weighted linear model, which the ordinary sweep takes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from genevalcli.chains.chain import Parameters
from genevalcli.chains.totals import Totals
from genevalcli.compiled import Floats3
from genevalcli.engines.fit import Fit
from genevalcli.engines.gibbs.covariances import log_prior, starting_matrices
from genevalcli.engines.gibbs.sampler import Draws, Sampler, stacked
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.segregation.carrying import Guide, carry, take_bearings
from genevalcli.engines.segregation.genotypes import draw_genotypes, drop_genes
from genevalcli.engines.segregation.peeling import Animals, Locus, log_likelihood
from genevalcli.engines.segregation.residuals import draw_residuals
from genevalcli.engines.segregation.shapes import PARTS, Curve, Density, density_of
from genevalcli.engines.segregation.space import FURTHEST_LOG, Point, Space, log_rests
from genevalcli.engines.segregation.trends import Trends
from genevalcli.engines.segregation.tuning import CARRIED, HELD, Tuning
from genevalcli.model.segregation.form import (
    CURVATURE,
    DF,
    FREQUENCY,
    NAME,
    POLYGENIC,
    RESIDUAL,
    SKEW,
    MajorGene,
    average_effect,
    locus_mean,
    locus_variances,
)

# A gene that died before its genotypes had found their places would be slow to come back.
PROTECTED_ROUNDS = 150
TALLIED = ("genotypes", "polygenic", "gene")
# Chains start within these: the effects in phenotypic SDs, and the frequency.
START_ADDITIVE, START_DEGREE, START_FREQUENCY = (0.6, 1.1), (-0.3, 0.3), (0.25, 0.75)
# The residual starts with this share of its usual variance, and stays nearly normal for a while.
START_SHARE, START_DF, UNRIVALLED_ROUNDS = 0.5, 30.0, 70


@dataclass(frozen=True)
class Trial:
    point: Point
    lift: float  # what the mean has gained in this round
    locus: Locus
    density: Density
    log_density: float


class GeneSampler(Sampler):
    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        model, blocks = scheme.model, scheme.blocks
        self._space = space = Space(model)
        self._gene = gene = space.gene
        # Each chain writes its own unions of blocks.
        own = {name: getattr(gene.families, name).copy() for name in ("block_starts", "spans")}
        self._families = families = gene.families._replace(**own)
        if gene.held.get(SKEW) != 0:  # The offsets grow with the residual's scale.
            blocks = blocks._replace(drawn=int(np.sum(blocks.matrix < len(model.random))))
        super().__init__(replace(scheme, blocks=blocks), generator)
        self.heavy_records |= gene.held.get(SKEW) != 0

        count, records = len(families.level), len(families.record)
        size = count + 1
        self._animals = Animals(
            copies=np.ones(size, np.uint32),  # Heterozygous pivots are possible in any pedigree.
            polygenic=np.zeros(size), chances=np.zeros((count, 3)), net=np.zeros(records),
            change=np.zeros(records), follows=np.zeros(size), evidence=np.zeros((3, count + 1, 3)),
            parts=np.zeros(PARTS), errors=np.zeros(records), precisions=np.zeros(records),
            give=np.zeros((len(families.spans), 3)),
            line=np.zeros((3, len(families.pivots)), np.uint32), within=np.zeros(count, bool),
        )  # fmt: skip
        self._guide = Guide(*np.zeros((4, count + 1)))
        self._class_sizes = np.array(model.sample_sizes[len(model.random) :], float)
        self._response = model.response[families.record, 0]
        self._curve = Curve(families.departure, families.loading)
        # What the arrays were last set for, and their part of the log density.
        self._curved, self._carried = (0.0, 0.0), (Point(), 0.0)
        self._trends = Trends(model, gene.term, gene.mean)
        self._order = np.argsort(families.level)

        a = generator.uniform(*START_ADDITIVE) * (1 if space.ordered else generator.choice([-1, 1]))
        d, p = a * generator.uniform(*START_DEGREE), generator.uniform(*START_FREQUENCY)
        self._parameters = np.array(space.completed([a, d, p, *[0.0] * (RESIDUAL - POLYGENIC)]))
        self._tuning = Tuning(space.coordinates(self._point()), space.free, generator)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {
            NAME: self._parameters,
            "copies": self._animals.copies,
            "chances": self._animals.chances,
        }
        return super().arrays() | own | self._tuning.arrays()

    def parameters(self) -> Parameters:
        return super().parameters() | {NAME: self._parameters.copy()}

    def settle(self) -> None:
        """The gene gets the first chance to explain the records, with its rivals held back.

        A chain leaves a false gene far more easily than it finds a real one.
        """
        space, matrices = self._space, self.state.matrices
        residuals = len(self.model.random)
        matrices[:] = starting_matrices(self.model)
        matrices[residuals:, 0, 0] *= START_SHARE ** np.array(space.is_free[RESIDUAL:])
        if space.is_free[DF]:
            self.dfs[residuals:] = START_DF
        for _ in range(self.settling_rounds):
            self._draw_the_rest(self._begin(), settling=True)
        places = [one for one in space.free.tolist() if one not in (DF, SKEW, CURVATURE)]
        self.burning = True
        for _ in range(UNRIVALLED_ROUNDS):
            now = self._carried_moves(self._held_move(self._begin()), places, jumping=False)
            self._draw_the_rest(now, settling=True)
        self.burning = False

    def make_round(self) -> None:
        tuning, space = self._tuning, self._space
        self._forget_absent_gene()
        protected = self.burning and tuning.rounds[0] < PROTECTED_ROUNDS
        jumping = self._gene.chance_present < 1 and not protected
        now = self._carried_moves(self._held_move(self._begin()), self._schedule(), jumping)
        self._draw_the_rest(now)
        tuning.rounds += 1
        if self.burning and space.is_present(now.point):
            copies = self._animals.copies[self._order]
            genotypes = np.bincount(copies, minlength=3) / len(copies)
            tuning.learn(space.coordinates(self._point()), genotypes)

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        """In the draws of the effects an animal has its total breeding value."""
        kept, rest = [], []
        for _ in range(count):
            for _ in range(thin):
                self.make_round()
            kept.append(self.parameters())
            own = self._animals.copies[self._order], self._animals.chances[self._order]
            rest.append((*own, self.state.effects.copy(), self.state.weights.copy()))
        parameters, (copies, chances, effects, weights) = (
            stacked(kept),
            map(np.array, zip(*rest, strict=True)),
        )
        a, d, p = parameters[NAME].T[:POLYGENIC, :, None]
        starts, term = self.model.starts[len(self.model.fixed) :], self._gene.term
        totals, of_gene = (
            effects[:, starts[term] : starts[term + 1]],
            average_effect(a, d, p) * (copies - 2 * p),
        )
        others = dict(zip(TALLIED, (chances, totals.copy(), of_gene), strict=True))
        totals += of_gene
        effects[:, : starts[0]] += locus_mean(a, d, p) * self._gene.mean
        weights = weights if self.model.heavy_tailed else None
        return parameters, Draws(effects, parameters, weights, others=others)

    def _point(self) -> Point:
        """With the variances, which the sweep may have drawn."""
        point, variances = self._parameters.tolist(), self.state.matrices[:, 0, 0].tolist()
        point[POLYGENIC], point[DF] = variances[self._gene.term], float(self.dfs[-1])
        return point + variances[len(self.model.random) :]

    def _matrices(self, point: Point) -> Floats3:
        matrices = self.state.matrices.copy()
        matrices[self._gene.term, 0, 0] = point[POLYGENIC]
        matrices[len(self.model.random) :, 0, 0] = point[RESIDUAL:]
        return matrices

    def _forget_absent_gene(self) -> None:
        """Without an effect or typings, the frequency and the genotypes follow their prior."""
        if self._gene.typings or self._space.is_present(self._point()):
            return
        if self._space.is_free[FREQUENCY]:
            drawn = self.generator.beta(*self._gene.frequency_counts)
            if abs(logit(drawn)) < FURTHEST_LOG:
                self._parameters[FREQUENCY] = drawn
        frequency = self._parameters[FREQUENCY]
        drop_genes(self._families, self._animals, self._order, frequency, self.generator)

    def _begin(self) -> Trial:
        families, animals, effects = self._families, self._animals, self.state.effects
        values = self._effects_of(self._gene.term)[:, 0]
        animals.polygenic[: len(values)] = values[families.level]
        values[:] = 0
        animals.net[:] = self._response - self.scheme.design.expand(effects)[families.record, 0]
        return self._try(self._point(), 0.0)

    def _try(
        self, point: Point, lift: float, near: Trial | None = None, carried: bool = False
    ) -> Trial:
        """Its log density lacks the priors, but for that of the polygenic values if `carried`."""
        families, animals = self._families, self._animals
        a, d, p, polygenic, df, skew, curvature, *scales = point
        inverse_scales = np.array(scales) ** -0.5
        locus = Locus(
            np.array([lift - a, lift + d, lift + a]), p, average_effect(a, d, p),
            locus_variances(a, d, p)[0], polygenic, inverse_scales,
        )  # fmt: skip
        same_shape = near and near.point[DF:CURVATURE] == [df, skew]
        density = near.density if near and same_shape else density_of(df, skew)
        if self._curved[0] != curvature:
            self._curved = curvature, self._curve.apply(curvature, animals.change)
        total = self._curved[1] + float(self._class_sizes @ np.log(inverse_scales))
        if carried:
            total += self._carry(point, locus)
        total += log_likelihood(families, animals, locus, density)
        self._last = Trial(point, lift, locus, density, total)
        return self._last

    def _carry(self, point: Point, locus: Locus, placing: bool = False) -> float:
        given = point[:SKEW] + point[RESIDUAL:]
        if placing or self._carried[0] != given:
            usual = self._tuning.mean[RESIDUAL:].tolist()
            sharpness = math.exp((sum(usual) - sum(log_rests(point))) / len(usual))
            arrays = self._families, self._animals, self._guide
            self._carried = given, carry(*arrays, locus, sharpness, placing)
        return self._carried[1]

    def _accepts(self, log_odds: float) -> bool:
        return self.generator.standard_exponential() > -log_odds

    def _held_move(self, now: Trial) -> Trial:
        """A step in one of the gene's parameters alone, which suits well-known genotypes."""
        space, tuning = self._space, self._tuning
        places = [one for one in space.effects if space.is_present(now.point)]
        places += [FREQUENCY] * space.is_free[FREQUENCY]
        if not places:
            return now
        place = places[self.generator.integers(len(places))]
        point, step = now.point.copy(), tuning.steps.step((HELD, place))
        if place == FREQUENCY:
            point[place] = 1 / (1 + (1 / point[place] - 1) * math.exp(min(-step, 100)))
        else:
            point[place] += step
        point = space.completed(point)
        a, d, p = point[:POLYGENIC]
        crossed, kept = space.ordered and a < 0, False
        if 1e-12 < p < 1 - 1e-12 and (space.relabels or not crossed):
            # Steps that swap the labels must not depend on them.
            lift = 0.0 if crossed else float(tuning.genotypes @ (now.locus.values - [-a, d, a]))
            trial = self._try(point, lift, now)
            point = [-a, d, 1 - p, *point[POLYGENIC:]] if crossed else point
            odds = space.log_prior(point) - space.log_prior(now.point)
            if kept := self._accepts(odds + trial.log_density - now.log_density):
                now = trial
        tuning.steps.ended((HELD, place), kept, self.burning)
        if kept and crossed:
            self._animals.copies[:] = 2 - self._animals.copies
            tuning.steps.turn((HELD, place))
            return self._try(point, 0.0, now)
        return now

    def _carried_moves(self, now: Trial, places: list[int], jumping: bool) -> Trial:
        """Steps along the directions in which the gene trades against everything else."""
        families, animals, guide = self._families, self._animals, self._guide
        space, tuning, pivots = self._space, self._tuning, families.pivots
        a, d, p = now.point[:POLYGENIC]
        # The mean makes up for the gene's, unless the model has none.
        lifts = float(self._gene.mean.any())
        mean = lifts * (now.lift + locus_mean(a, d, p))
        of_gene = now.locus.average_effect * (animals.copies[pivots] - 2 * p)
        guide.total[pivots] = animals.polygenic[pivots] + of_gene
        usual = np.exp(np.append(tuning.mean[POLYGENIC], tuning.mean[RESIDUAL:]))
        take_bearings(families, animals, guide, mean, usual)
        current = now.log_density + self._carry(now.point, now.locus, placing=True)

        def priors(point: Point) -> float:
            variances = log_prior(self.scheme.blocks, self._matrices(point))
            return variances + space.log_prior(point) + space.log_jacobian(point)

        def offer(coordinates: np.ndarray) -> bool:
            nonlocal now, current
            if not (point := space.at(coordinates, now.point)):
                return False
            trial = self._try(point, mean - lifts * locus_mean(*point[:POLYGENIC]), now, True)
            proposed, odds = trial.log_density + priors(point), 0.0
            if (born := space.is_present(point)) != space.is_present(now.point):
                odds = -space.log_birth(point) if born else space.log_birth(now.point)
            if kept := self._accepts(proposed - current + odds):
                now, current = trial, proposed
            return kept

        current += priors(now.point)
        if jumping:
            coordinates = space.coordinates(now.point)
            present = space.is_present(now.point)
            coordinates[space.effects] = 0.0 if present else space.newborn(self.generator)
            offer(coordinates)
        for place in places:
            if place >= FREQUENCY or space.is_present(now.point):
                step = tuning.steps.step((CARRIED, place)) * tuning.directions[place]
                kept = offer(space.coordinates(now.point) + step)
                tuning.steps.ended((CARRIED, place), kept, self.burning)
        return now if self._last is now else self._try(now.point, now.lift, now, True)

    def _schedule(self) -> list[int]:
        """The gene's parameters and the polygenic variance are slow. The others take turns."""
        free, turn = self._space.free.tolist(), int(self._tuning.rounds[0]) % 2
        slow = [place for place in free if place <= POLYGENIC]
        return slow + free[len(slow) :][turn::2]

    def _draw_the_rest(self, now: Trial, settling: bool = False) -> None:
        """`now` must be the last that was tried."""
        families, animals, state = self._families, self._animals, self.state
        given = families, animals, now.locus, now.density
        usual = float(np.clip(self._tuning.genotypes @ [0, 0.5, 1], 0.02, 0.98))
        draw_genotypes(*given, usual, self.generator)
        draw_residuals(*given, self.generator)

        self._parameters[:], state.matrices[:] = now.point[:RESIDUAL], self._matrices(now.point)
        self.dfs[len(self.model.random) :] = now.point[DF]
        fixed, values = state.effects[: len(self._gene.mean)], self._effects_of(self._gene.term)
        fixed += now.lift * self._gene.mean
        values[:, 0] = animals.polygenic[self._order]
        errors, weights = state.residuals[:, 0], state.weights
        errors[families.record], weights[families.record] = animals.errors, animals.precisions
        self._trends.draw(fixed, values[:, 0], errors, weights, now.locus.polygenic, self.generator)
        weights[families.record] *= np.array(now.point[RESIDUAL:])[families.residual_class]
        self.run_kernel(True, settling)
        state.weights[:] *= now.density.width**2  # As they are reported.


def with_gene(gene: MajorGene, fit: Fit, moments: Totals) -> Fit:
    """Breeding values include the gene, so the variance behind reliabilities and indices must."""
    tallied = {name: moments[name].mean for name in TALLIED}
    tallied |= {f"variance of {name}": moments[name].variance for name in TALLIED}
    a, d, p = fit.variances.named[NAME].T[:POLYGENIC]
    matrices = list(fit.variances.matrices)
    matrices[gene.term] = matrices[gene.term] + locus_variances(a, d, p)[0].mean()
    variances = replace(fit.variances, matrices=matrices)
    return replace(fit, variances=variances, tallied=fit.tallied | tallied)
