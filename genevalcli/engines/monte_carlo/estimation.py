"""Monte Carlo REML, and then BLUP at the estimates.

A search on a few samples comes within a standard error or so. All the samples are drawn there,
and the search goes on with their traces, which the few samples carry to the points that follow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints, Restored
from genevalcli.compiled import Floats
from genevalcli.engines.blup import BlupOptions, blup
from genevalcli.engines.fit import Fit, Variances
from genevalcli.engines.monte_carlo.anchors import Anchor
from genevalcli.engines.monte_carlo.likelihood import SampledLikelihood, Unsolved
from genevalcli.engines.monte_carlo.sampling_errors import with_sampling_errors
from genevalcli.engines.reml.identification import refuse_unidentified
from genevalcli.engines.reml.likelihood import Point
from genevalcli.engines.reml.search import Round, Search
from genevalcli.engines.reml.uncertainty import describe_optimum
from genevalcli.equations.parts import Part, on_parts
from genevalcli.model.form import Model
from genevalcli.model.spectral import in_spectral_form
from genevalcli.progress import Reading, progress

if TYPE_CHECKING:
    from genevalcli.engines.reml.fitting import RemlOptions

PART = "monte-carlo"
# The search ends on a step of this share of the Monte Carlo error, and takes that step.
LAST_STEP = 0.5
NOTABLE_ERROR = 0.2
# Far from the optimum the solver's tolerances are up to this many times wider.
ROUGHEST = 30.0
# Below this eigenvalue of the scaled information, the model is tested with precise solves.
SUSPECT, PRECISE = 2e-3, 1e-9


@dataclass(frozen=True)
class _Outcome:
    variances: Variances
    iterations: int
    details: dict[str, float | None]
    failure: str | None


def monte_carlo_reml(
    model: Model,
    options: "RemlOptions",
    final_solve: BlupOptions,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Fit:
    job = partial(_estimate, options=options, solver_iterations=final_solve.max_iterations)
    found = on_parts(in_spectral_form(model), job, checkpoints=checkpoints)
    fit = blup(model, final_solve, found.variances.matrices, checkpoints)
    details = {"algorithm": "monte-carlo", "likelihood": "restricted", "monte_carlo": found.details}
    warnings = [found.failure] if found.failure else []
    if (error := found.details["error_in_standard_errors"] or 0) > NOTABLE_ERROR:
        warnings.append(
            f"The Monte Carlo error reaches {error:.2g} of a standard error; see `mcse`. Raise "
            "`reml.samples`, or any `rank` that is lower than the data show."
        )
    return replace(
        fit,
        variances=found.variances,
        converged=fit.converged and not found.failure,
        iterations=found.iterations,
        details=details | {"seed": options.seed} | fit.details,
        warnings=fit.warnings + warnings,
    )


def _estimate(part: Part, options: "RemlOptions", solver_iterations: int) -> _Outcome:
    checkpoints = part.checkpoints
    likelihood = SampledLikelihood(part, options.seed, options.samples, solver_iterations)
    walk = _Walk(likelihood, checkpoints)
    failure, last = None, None
    try:
        with progress("REML iteration", every_step=True) as report:
            for last in walk.rounds(part.ranks.broadcast(checkpoints.restored(PART))):
                report(walk.iteration, Reading("step", np.sqrt(last.distance)))
                if not walk.converged and walk.iteration >= options.max_iterations:
                    failure = (
                        f"REML stopped after {walk.iteration} iterations, before its Monte Carlo "
                        "error was all that remained. Raise `reml.max_iterations`, or simplify "
                        "the model."
                    )
                    break
    except Unsolved:
        failure = (
            f"REML stopped because a solve did not converge in {solver_iterations:,} iterations. "
            "Raise `blup.max_iterations`, or simplify the model."
        )

    parameters, error = likelihood.parameters, None
    variances = Variances(parameters.matrices(walk.theta))
    if last:
        theta = parameters.truncated(walk.theta + walk.converged * last.step)
        variances = describe_optimum(parameters, theta, last.information)
        if walk.converged:
            variances, error = with_sampling_errors(likelihood, last, variances)
    details = {
        "samples": options.samples,
        "error_in_standard_errors": error,
        "solves": likelihood.solves,
        "solver_iterations": likelihood.iterations,
    }
    return _Outcome(variances, walk.iteration, details, failure)


class _Walk:
    """The rounds of one search after another, with an anchor between each two."""

    def __init__(self, likelihood: SampledLikelihood, checkpoints: Checkpoints) -> None:
        self._likelihood, self._checkpoints = likelihood, checkpoints
        self.theta, self.iteration, self.converged = likelihood.parameters.start, 0, False

    def rounds(self, saved: Restored | None) -> Iterator[Round]:
        likelihood, parameters = self._likelihood, self._likelihood.parameters
        point = self._resumed(saved) if saved else self._first()
        while True:
            # Before an anchor, the few samples put their own optimum about this far out.
            tolerance = LAST_STEP**2 / likelihood.samples
            tolerance = tolerance if likelihood.anchor else max(len(parameters), 1) / likelihood.few
            for last in Search(likelihood, tolerance=tolerance).rounds(point):
                self.theta, self.iteration = last.point.theta, self.iteration + 1
                self.converged = last.converged and likelihood.holds_at(self.theta)
                self._offer(likelihood.anchor, self.iteration - 1)
                yield last
                if not likelihood.anchor:
                    likelihood.roughness = float(np.clip(last.distance**0.5 / 2, 1, ROUGHEST))
            if self.converged:
                return
            self.theta, likelihood.roughness = parameters.truncated(self.theta + last.step), 1.0
            point = self._anchored(None)

    def _first(self) -> Point:
        likelihood = self._likelihood
        likelihood.roughness = ROUGHEST
        point = likelihood.evaluate(self.theta)
        information, bound = likelihood.information(point)
        own, scale = likelihood.parameters.unguided, np.sqrt(np.maximum(bound, 1e-300))
        scaled = (information / scale[:, None] / scale)[np.ix_(own, own)]
        if np.linalg.eigvalsh(scaled).min(initial=1) < SUSPECT:
            with likelihood.precisely(PRECISE):
                point = likelihood.evaluate(self.theta)
                refuse_unidentified(likelihood, point)
        return point

    def _resumed(self, saved: Restored) -> Point:
        self.theta, self.iteration = saved["theta"], int(saved["iteration"])
        if "rough" in saved:
            anchor = Anchor(saved["anchor"], int(saved["solver"]), saved["rough"], saved["full"])
            if np.array_equal(anchor.theta, self.theta):
                return self._anchored(anchor)
            self._likelihood.anchor = anchor
        return self._likelihood.evaluate(self.theta)

    def _anchored(self, begun: Anchor | None) -> Point:
        likelihood = self._likelihood
        point = likelihood.evaluate(self.theta)
        with progress("Monte Carlo sample", likelihood.samples) as report:

            def note(anchor: Anchor) -> None:
                self._offer(anchor, self.iteration)
                report(len(anchor.rough), "")

            return likelihood.anchored(point, begun, note)

    def _offer(self, anchor: Anchor | None, iteration: int) -> None:
        state: dict[str, Floats | float] = {"theta": self.theta, "iteration": iteration}
        if anchor:
            state |= {"anchor": anchor.theta, "solver": anchor.iterations}
            state |= {"rough": anchor.rough, "full": anchor.full}
        self._checkpoints.offer(PART, lambda: state, insist=True)
