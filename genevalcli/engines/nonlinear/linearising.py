"""Both stages of a curve model as one linear model, near given curves.

With H the gradient of the curve f at the parameters θ,

    y - f(θ) + Hθ = H(Xb + Zu + e) + the records' own effects + ε

So a column on parameter k becomes a column on the trait times H[k], and e becomes a term.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import CurveSolutions, Estimates, Solutions
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.model.form import RANDOM_FLOOR, Column, FixedReport, Model, RandomTerm, Term
from genevalcli.model.relationship import Relationship

_Term = TypeVar("_Term", bound=Term)


class Stages:
    """The equations are the second stage's, with the records' fixed terms after its own, and
    with e last. The matrices are then in the order of `Model.all_covariances`."""

    def __init__(self, model: Model) -> None:
        assert model.first_stage
        self.model, self.first = model, model.first_stage
        records, subject = self.first.model, self.first.subject
        random = [*model.random, _own_term(model)]
        unseen = [replace(term, slots=[], columns=[]) for term in records.fixed]
        self._of_subjects = replace(model, fixed=model.fixed + unseen, random=random)
        self._design = Design(self._of_subjects)

        reports = model.fixed_report, records.fixed_report
        self._of_records = replace(
            records,
            fixed=[_on_records(term, subject) for term in model.fixed] + records.fixed,
            random=[_on_records(term, subject) for term in random],
            fixed_report=FixedReport(
                sp.block_diag([one.matrix for one in reports], format="csr"),
                np.concatenate([one.offset for one in reports]),
            ),
            restricted_shift=model.restricted_shift + records.restricted_shift,
            merit=model.merit,
        )
        starts, own = self._design.starts, np.ones(self._design.size, bool)
        own[starts[len(model.fixed)] : self._design.fixed_size] = own[starts[-2] :] = False
        # The second stage's equations from these.
        self.placing = placing = sp.eye_array(len(own), format="csr")[own]
        if base := model.group_base:
            base = replace(base, null=placing.T @ base.null, measure=base.measure @ placing)
            self._of_records = replace(self._of_records, group_base=base)

    def of_subjects(self, matrices: list[Floats2]) -> System:
        """Its design gives θ from the effects. Its own residual means nothing."""
        count = len(self.model.covariances)
        return System(self._of_subjects, self._design, [*matrices[:count], matrices[count - 1]])

    def linearised(self, theta: Floats2) -> Model:
        """Every such model has the same slots. A curve that is not finite leaves NaN in it."""
        model, (values, gradients) = self._of_records, self.first.linearised(theta)
        products: dict[tuple[int, int], Floats] = {}

        def through_curve(term: _Term) -> _Term:
            columns = []
            for one in term.columns:
                # Columns that share an array share the sums of the equations too.
                if (key := (id(one.values), one.trait)) not in products:
                    own = gradients[one.trait]
                    products[key] = own if one.values is None else own * one.values
                columns.append(Column(one.slot, one.component, 0, products[key]))
            return replace(term, columns=columns)

        count = len(self.model.fixed)
        with np.errstate(all="ignore"):
            tangent = np.einsum("kr,kr->r", gradients, theta.T.take(self.first.subject, axis=1))
            return replace(
                model,
                response=model.response + (tangent - values)[:, None],
                fixed=[*map(through_curve, model.fixed[:count]), *model.fixed[count:]],
                random=list(map(through_curve, model.random)),
            )

    def apart(
        self,
        joint: Solutions,
        theta: Floats2,
        errors: Floats2 | None,
        weights: Floats | None,
        means: tuple[Floats, Floats2 | None],
    ) -> Solutions:
        """The solutions of a linearised model, by stage."""
        count, fixed = len(self.model.fixed_report.offset), joint.fixed
        second, first = (
            Estimates(
                fixed.values[rows],
                None if fixed.error_variances is None else fixed.error_variances[rows],
            )
            for rows in (slice(count), slice(count, None))
        )
        variances = None if errors is None else errors * self.first.scales**2
        parameters = Estimates(self.first.in_user_units(theta), variances)
        curves = CurveSolutions(parameters, first, weights, *means)
        return Solutions(second, joint.random[:-1], joint.inverse, curves)


def _own_term(model: Model) -> RandomTerm:
    """The second stage's residual."""
    (subjects, count), (covariance,) = model.response.shape, model.residual.covariances
    return RandomTerm(
        covariance.effect,
        subjects,
        count,
        [np.arange(subjects, dtype=np.uint32)],
        [Column(0, one, one) for one in range(count)],
        Relationship.independent(subjects),
        replace(covariance, floor=RANDOM_FLOOR),
        covariance.basis,
    )


def _on_records(term: _Term, subject: np.ndarray) -> _Term:
    """A row for each record. The columns still name their parameters."""
    values = {id(one.values): one.values[subject] for one in term.columns if one.values is not None}
    return replace(
        term,
        slots=[slot[subject] for slot in term.slots],
        columns=[replace(one, values=values.get(id(one.values))) for one in term.columns],
    )
