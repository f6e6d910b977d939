"""The evaluations, on the real records and on records drawn from the model.

Relatives share their errors, and folds share their records, so no formula for independent animals
gives the statistics' errors. Each simulated set goes through the same equations as the real one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.equations.draws import Simulator
from genevalcli.machine import require_memory, thread_team
from genevalcli.model.form import Model
from genevalcli.model.genomic import dense_form
from genevalcli.model.marker_model import MarkerModel
from genevalcli.model.relationship import Genotyped
from genevalcli.preparation import Prepared, blup_options
from genevalcli.progress import progress
from genevalcli.validation.focal import Validated
from genevalcli.validation.predictor import Predictor
from genevalcli.validation.splits import Splits
from genevalcli.validation.variances import Estimated

Values = list[Floats2]  # by validated effect, level and component


@dataclass(frozen=True)
class Cases:
    """One effect's values, by focal animal and component on the last two axes."""

    real: Floats2
    simulated: Floats3
    slopes: Floats3  # of the real ones, along each direction of the estimated variances' error


class Replicates:
    """It draws the records, and `add` takes each partial evaluation in turn.

    What goes by record is for the held-out ones, by trait. Only the LR method, and so only forward
    validation, needs the whole evaluation and the simulated values of the focal animals.
    """

    def __init__(
        self,
        whole: Prepared,
        effects: list[Validated],
        splits: Splits,
        estimated: Estimated,
        count: int,
        seed: int,
    ) -> None:
        self._whole, self._effects, self._splits, self.count = whole, effects, splits, count
        self._estimated, self._held = estimated, np.flatnonzero(splits.held)
        self._options = replace(blup_options(whole.config), reliability="none")
        model, forward = whole.model, splits.forward
        shape = count, len(self._held), model.response.shape[1]
        focal = forward * sum(len(one.rows) * one.term.width for one in effects)
        require_memory(
            4 * (count * (model.response.size + 5 * focal) + 3 * np.prod(shape)),
            f"Holding {count:,} simulated sets of records",
            "Give fewer with --replicates.",
        )
        self._gblup = {
            at: dense_form(Genotyped(genomic.matrix, genomic.levels), term.levels)
            for at, term in enumerate(model.random)
            if isinstance(term.relationship, MarkerModel) and (genomic := term.relationship.genomic)
        }
        self.matrices, self.errors = estimated.matrices_of(model), estimated.errors_of(model)
        self._predictor = Predictor(
            self._with_equations(model), self.matrices, self._options, forward * count
        )
        system, self.converged = self._predictor.system, self._predictor.converged
        self._precisions = None if model.gaussian else system.precisions

        self.predictions = np.zeros(shape[1:])
        self.simulated_predictions, self.simulated_genetic = np.zeros((2, *shape), np.float32)
        self.outputs: dict[int, list[Floats2]] = {}  # by split and effect, as `Validated` has them
        self.partial: dict[int, list[Cases]] = {}
        self.whole: list[Cases] = []
        self.true = [self._room(one, count) for one in effects]
        self._responses = np.empty((count, *model.response.shape), np.float32)
        simulator, generators = Simulator(system.model), np.random.default_rng(seed).spawn(count)
        on_records = self._on_records(self._held)

        def draw(case: int) -> None:
            truth, self._responses[case] = simulator.records(system, generators[case])
            values = self._values(self._predictor, truth)
            self.simulated_genetic[case] = on_records(values)
            self._keep(self.true, case, values)

        _each("Simulated set", draw, count)

    def simulated_records(self, trait: int) -> Floats2:
        """By simulated set. Outcomes are bounded, so their unbounded stand-ins are standardised."""
        values = self._responses[:, self._held, trait]
        if self._precisions is not None and self.is_latent(trait):
            return values * np.sqrt(self._precisions[self._held, trait, trait])
        return values * response_units(self._whole)[self._held, trait]

    def is_latent(self, trait: int) -> bool:
        return any(one.trait == trait for one in self._whole.model.outcomes)

    def add_whole(self, sampled: Values | None) -> None:
        """`sampled` are values that stand for the equations' own on the real records."""

        def response(case: int) -> Floats2:
            return self._responses[case].astype(float)

        self.whole = self._cases("Whole", self._predictor, self.errors, sampled, response)[1]
        del self._predictor

    def add(self, fold: int, partial: Prepared, own: Estimated, sampled: Values | None) -> None:
        held, model = self._splits.fold == fold, self._with_equations(partial.model)
        change = response_units(self._whole)[~held] / response_units(partial)
        precisions = self._precisions
        if precisions is not None:
            precisions = precisions[~held] / (change[:, :, None] * change[:, None])
        predictor = Predictor(model, own.matrices_of(model), self._options, self.count, precisions)
        on_records, places = self._on_records(np.flatnonzero(held)), held[self._held]

        def response(case: int) -> Floats2:
            return self._responses[case][~held] * change

        def predict(case: int, values: Values) -> None:
            self.simulated_predictions[case, places] = on_records(values)

        errors, label = self._estimated.errors_of(model), f"Without {self._splits.names[fold]}"
        real, self.partial[fold] = self._cases(label, predictor, errors, sampled, response, predict)
        self.predictions[places] = on_records(real)
        self.outputs[fold] = list(map(Validated.outputs, self._effects, real))
        for at, (effect, cases) in enumerate(zip(self._effects, self.partial[fold], strict=True)):
            self.partial[fold][at] = replace(cases, real=cases.real[effect.chosen[fold][0]])

    def _cases(
        self,
        label: str,
        predictor: Predictor,
        errors: list[Floats3],
        sampled: Values | None,
        response: Callable[[int], Floats2],
        also: Callable[[int, Values], None] = lambda *_: None,
    ) -> tuple[Values, list[Cases]]:
        effects, directions = self._effects, self._estimated.directions * self._splits.forward
        simulated, slopes = (
            [self._room(one, n) for one in effects] for n in (self.count, directions)
        )

        def solve(case: int) -> None:
            if (direction := case - self.count) >= 0:
                slope = predictor.slope([one[direction] for one in errors])
                self._keep(slopes, direction, self._values(predictor, slope))
            else:
                values = self._values(predictor, predictor.solved(response(case)))
                self._keep(simulated, case, values)
                also(case, values)

        _each(f"{label}: set", solve, self.count + directions)
        self.converged &= predictor.converged
        real = self._values(predictor, predictor.solution)
        real = list(map(Validated.on_base, effects, sampled)) if sampled else real
        focal = (values[one.levels] for one, values in zip(effects, real, strict=True))
        return real, list(map(Cases, focal, simulated, slopes))

    def _with_equations(self, model: Model) -> Model:
        """A marker model has none, and GBLUP with the same covariances stands in for it."""
        random = [
            replace(term, relationship=self._gblup[at]) if at in self._gblup else term
            for at, term in enumerate(model.random)
        ]
        return replace(model, random=random)

    def _values(self, predictor: Predictor, solution: Floats) -> Values:
        values = predictor.components(solution, [one.at for one in self._effects])
        return list(map(Validated.on_base, self._effects, values))

    def _room(self, effect: Validated, count: int) -> Floats3:
        return np.zeros(
            (count * self._splits.forward, len(effect.rows), effect.term.width), np.float32
        )

    def _keep(self, arrays: list[Floats3], case: int, values: Values) -> None:
        for effect, array, own in zip(self._effects, arrays, values, strict=True):
            if len(array):
                array[case] = own[effect.levels]

    def _on_records(self, rows: np.ndarray) -> Callable[[Values], Floats2]:
        scales = self._whole.description.scales
        reach = [one.on_records(rows, scales) for one in self._effects]

        def genetic(values: Values) -> Floats2:
            parts = (matrix @ one.ravel() for matrix, one in zip(reach, values, strict=True))
            return sum(parts, np.zeros(1)).reshape(-1, len(scales))

        return genetic


def response_units(prepared: Prepared) -> Floats2:
    """By record and trait: the user's units in one of the model's response."""
    description = prepared.description
    weights = description.residual.weights
    units = description.scales if weights is None else description.scales / np.sqrt(weights)
    return np.broadcast_to(units, prepared.model.response.shape)


def _each(label: str, work: Callable[[int], None], count: int) -> None:
    with progress(label, count) as report, thread_team() as spread:
        for done, _ in enumerate(spread(work, range(count)), 1):
            report(done, "")
