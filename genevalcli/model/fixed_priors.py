"""Fixed effects with a normal prior. To the engines they are random terms, with independent levels
and a variance that is not part of the phenotypic one."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.linalg import block_diag

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.schema import RandomEffect
from genevalcli.errors import SettingError
from genevalcli.model.covariances import build_covariance
from genevalcli.model.fixed_settings import FixedClass, Slopes
from genevalcli.model.form import RANDOM_FLOOR, Column, Covariance, RandomTerm
from genevalcli.model.given import EarlierVariances
from genevalcli.model.random import Part, RandomEffectOf
from genevalcli.model.random_levels import RandomLevels
from genevalcli.model.records import Records
from genevalcli.model.relationship import Relationship
from genevalcli.model.residual import LINK_VARIANCES

# The variance of the prior that stops an effect from drifting, in internal units: residual
# variances of a liability, squared logs of a count, or a censored trait's phenotypic variances.
WEAK_VARIANCE = 4.0
# A class with this many levels can tell its own variance.
MANY_LEVELS = 10
# Beyond this many phenotypic variances, rounding swamps a prior.
WIDEST = 1e9


@dataclass(frozen=True)
class ShrunkEffect(RandomEffectOf):
    """Its parts run trait by trait, and within a trait function by function."""

    source: FixedClass | Slopes
    functions: list[Floats | None]  # by part, with a mean square of 1; None for ones
    change: Floats2  # the user's coefficients are this times those of the functions
    weak: Floats  # by part: its variance unless the user gives one or it is estimated
    offset: Floats2  # by record and trait: what the prior's mean adds

    @property
    def centred(self) -> bool:
        return isinstance(self.source, Slopes) and not self.source.within

    @property
    def estimable(self) -> bool:
        source = self.source
        many = (self.records_per_level > 0).sum(axis=0).min() >= MANY_LEVELS
        return bool(isinstance(source, FixedClass) and not source.prior and many)

    def covariance(
        self, scales: Floats, method: str, earlier: EarlierVariances | None, discrete: bool
    ) -> Covariance:
        size = len(self.parts)
        basis = scales[[part.trait for part in self.parts], None] * self.change
        start = np.diag(self.weak)
        if prior := self.source.prior:
            start = np.diag(prior.variance / np.diag(basis) ** 2)
            if start.max() > WIDEST:
                raise SettingError(
                    (*self.key, "prior"),
                    "this prior is so wide that it says nothing. Remove it, for a flat one.",
                )
        elif self.estimable:
            plan = replace(self.plan(scales, np.eye(len(scales)), 0.2), basis=basis)
            given = earlier.matrix(plan, required=False) if earlier else None
            if method != "blup" or given is not None:
                return build_covariance(plan, method, given, discrete)
        held = np.zeros((size, size), bool)
        floor = min(RANDOM_FLOOR, np.diag(start).min())
        return Covariance(self.name, self.components, basis, start, held, ~held, floor)

    def term(self, covariance: Covariance) -> RandomTerm:
        columns = [
            Column(0, at, part.trait, values)
            for at, (part, values) in enumerate(zip(self.parts, self.functions, strict=True))
        ]
        return RandomTerm(
            self.name, len(self.levels.labels), len(columns),
            [self.levels.codes[0].astype(np.uint32)], columns, self.levels.relationship,
            covariance, covariance.basis, stands_for_fixed=True,
        )  # fmt: skip


def shrunk_effect(
    source: FixedClass | Slopes, traits: list[int], name: str, records: Records
) -> ShrunkEffect:
    owner = source if isinstance(source, FixedClass) else source.within
    labels = owner.levels.labels if owner else pa.nulls(1, pa.string())
    codes = owner.levels.of_record if owner else np.zeros(len(records.table), np.uint32)
    parts: list[Part] = []
    functions: list[Floats | None] = []
    changes, weak, offset = [], [], np.zeros(records.response.shape)
    for trait in traits:
        rows = records.observed[:, trait]
        values, change, endings = np.ones((len(rows), 1)), np.eye(1), [""]
        if isinstance(source, Slopes):
            values, change = _functions(source, rows)
            endings = [f" {label}" if label else "" for label in source.labels]
        if source.prior:
            offset[:, trait] = source.prior.mean * values @ (1 / np.diag(change))
        for ending, column in zip(endings, values.T, strict=True):
            at = slice(len(parts), len(parts) + 1)
            parts.append(Part(records.traits.names[trait] + ending, trait, False, at))
            functions.append(column.copy() if isinstance(source, Slopes) else None)
            weak.append(WEAK_VARIANCE * LINK_VARIANCES[records.traits.settings[trait].link])
        changes.append(change)
    tallies = [np.bincount(codes, records.observed[:, one.trait], len(labels)) for one in parts]
    relationship = Relationship.independent(len(labels))
    return ShrunkEffect(
        name=name,
        key=source.key,
        settings=RandomEffect(structure="diagonal", in_phenotypic_variance=False),
        parts=parts,
        levels=RandomLevels([codes.astype(np.int64)], relationship, labels, np.arange(len(labels))),
        weights=[1.0],
        curve=None,
        times=None,
        moments=np.ones((len(records.traits), 1, 1)),
        standard=np.eye(1),
        role=None,
        individual=False,
        records_per_level=np.column_stack(tallies).astype(np.int64),
        source=source,
        functions=functions,
        change=block_diag(*changes),
        weak=np.array(weak),
        offset=offset,
    )


def _functions(slopes: Slopes, rows: np.ndarray) -> tuple[Floats2, Floats2]:
    """Functions with a mean square of 1, and the matrix that leads back to the user's slopes.

    A user's prior is on each slope as the user wrote it. Ours must not depend on the origin.
    """
    values, change = slopes.values, np.eye(len(slopes.labels))
    if not slopes.within:
        if not slopes.prior:
            values, change = slopes.stable, slopes.change[1:]
        values = values - values[rows].mean(axis=0)
    sizes = np.sqrt(np.mean(values[rows] ** 2, axis=0))
    sizes[sizes < 1e-100] = 1
    return values / sizes * rows[:, None], change / sizes
