"""Random effects: their components, their terms, and what they mean to a breeder."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from genevalcli.compiled import Flags2, Floats, Floats2, Floats3, Longs
from genevalcli.config.schema import (
    DOMINANCE,
    Config,
    Curve,
    OwnRelationship,
    RandomEffect,
    ReducedRank,
)
from genevalcli.errors import Key, SettingError
from genevalcli.model.covariances import CovariancePlan
from genevalcli.model.curves import Basis, curve_on_records
from genevalcli.model.form import RANDOM_FLOOR, Column, Covariance, RandomTerm
from genevalcli.model.genomic_forms import in_chosen_form
from genevalcli.model.genomic_levels import genomic_levels, single_step_levels
from genevalcli.model.levels import as_slot
from genevalcli.model.needs import effect_columns, individual_column
from genevalcli.model.random_levels import (
    RandomLevels,
    Slots,
    dominance_levels,
    independent_levels,
    pedigree_levels,
    supplied_levels,
)
from genevalcli.model.records import Records
from genevalcli.pedigree.inheritance import Inheritance
from genevalcli.pedigree.reading import role_of

MAX_COMPONENTS = 120
MAX_SUMMED = 100_000


@dataclass(frozen=True)
class Part:
    """A trait's direct or maternal effect: one component, or the coefficients of its curve."""

    name: str
    trait: int
    maternal: bool
    components: slice


@dataclass(frozen=True)
class RandomEffectOf:
    """One random effect on the records, before its variances are known."""

    name: str
    key: Key
    settings: RandomEffect
    parts: list[Part]
    levels: RandomLevels
    weights: list[float]  # of the direct slots; a maternal slot follows them
    curve: Basis | None
    times: Floats | None  # the curve's column, or its `columns` side by side
    moments: Floats3  # by trait: the mean product of the standard functions over its records
    standard: Floats2  # upper triangular: the functions times this are fit to compute with
    role: str | None  # `animal` or `sire` if the effect has a heritability
    individual: bool  # whether its levels are the recorded individuals
    records_per_level: np.ndarray  # by level and part
    # The names of its outputs along the trait's nonlinear curve.
    derived: list[str] = field(default_factory=list, kw_only=True)
    # The names of the selection indices, which are its last outputs.
    indices: list[str] = field(default_factory=list, kw_only=True)

    @property
    def genetic(self) -> bool:
        return self.settings.genetic

    @property
    def genetic_multiple(self) -> float:
        """The genetic variance over this effect's. A sire passes on half its breeding value."""
        weights = effect_columns(self.name, self.settings)
        sires = [weight for column, weight in weights.items() if role_of(column) == "sire"]
        return (sires or self.weights)[0] ** 2 * (4 if self.role == "sire" else 1)

    @cached_property
    def most_records(self) -> dict[str, int]:
        """By part: the most records that any level has."""
        return dict(
            zip((part.name for part in self.parts), self.records_per_level.max(axis=0), strict=True)
        )

    @property
    def components(self) -> list[str]:
        endings = [f"_L{order}" for order in range(len(self.curve))] if self.curve else [""]
        return [part.name + ending for part in self.parts for ending in endings]

    def summaries(self) -> dict[str, Floats]:
        """The values at chosen times and the sums that were asked for, by the end of their name."""
        settings, curve = self.settings.curve, self.curve
        if not (settings and curve):
            return {}
        times = summary_times(settings.at, settings.sums)
        return {ending: curve(own).sum(axis=0) for ending, own in times.items()}

    @property
    def outputs(self) -> list[str]:
        summaries = [part.name + end for part in self.parts for end in self.summaries()]
        return self.components + summaries + self.derived + self.indices

    def plan(self, scales: Floats, correlations: Floats2, share: float) -> CovariancePlan:
        """`share` is the part of the phenotypic variance to start from."""
        traits = [part.trait for part in self.parts]
        maternal = np.array([part.maternal for part in self.parts])
        size = np.where(maternal, 1.0, np.linalg.norm(self.weights))
        order = len(self.standard)
        # A curve starts with most of its variance in its height, unless its functions are knots.
        knots = self.curve and self.curve.shape.spline
        spread = np.eye(order) / order if knots else np.diag(0.7 * 0.3 ** np.arange(order))
        guess = share * correlations[np.ix_(traits, traits)] * np.equal.outer(maternal, maternal)
        informed: Flags2 = np.ones((len(traits), len(traits)), bool)
        if self.settings.relationship == "none" and len(self.weights) == 1:
            seen = 1.0 * (self.records_per_level > 0)
            informed = seen.T @ seen > 0
        structure = self.settings.structure
        return CovariancePlan(
            key=self.key,
            name=self.name,
            settings=self.settings,
            given=self.settings.variance,
            components=self.components,
            basis=np.kron(np.diag(scales[traits] / size), self.standard),
            guess=np.kron(guess, spread if order > 1 else [[1.0]]),
            informed=np.kron(informed, np.ones((order, order), bool)),
            floor=RANDOM_FLOOR,
            diagonal=structure == "diagonal",
            rank=structure.rank if isinstance(structure, ReducedRank) else None,
            curve=self.curve.definition() if self.curve else None,
        )

    def term(self, covariance: Covariance) -> RandomTerm:
        functions: list[Floats | None] = [None]
        if self.curve and self.times is not None:
            functions = list((self.curve(self.times) @ self.standard).T.copy())
        size = float(np.linalg.norm(self.weights))
        factors = [weight / size for weight in self.weights] + [1.0]
        columns = []
        for slot, codes in enumerate(self.levels.codes):
            # A record that goes without a level points to any one, with no weight.
            weight = (codes >= 0) * factors[slot]
            plain = factors[slot] == 1 and (self.settings.missing != "omit" or weight.all())
            values = [one if plain else weight * (1 if one is None else one) for one in functions]
            for part in self.parts:
                if part.maternal == (slot == len(self.weights)):
                    places = enumerate(values, part.components.start)
                    columns += [Column(slot, place, part.trait, one) for place, one in places]

        summaries = np.array(list(self.summaries().values())).reshape(-1, len(self.standard))
        outputs = np.vstack(
            [np.eye(len(covariance.basis)), block_diag(*[summaries] * len(self.parts))]
        )
        relationship = self.levels.relationship
        shape = (self.name, relationship.size, len(covariance.basis))
        slots = [as_slot(codes) for codes in self.levels.codes]
        return RandomTerm(
            *shape, slots, columns, relationship, covariance, outputs @ covariance.basis
        )


def random_effect(
    config: Config,
    name: str,
    records: Records,
    inheritance: Inheritance | None,
    folder: Path,
    levels: RandomLevels | None = None,
) -> RandomEffectOf:
    settings, key = config.model.random[name], ("model", "random", name)
    direct = records.traits.select(settings.traits, key)
    weights = effect_columns(name, settings)
    columns, needed = list(weights), [records.using(direct)] * len(weights)
    reared: list[int] = []
    if settings.maternal:
        reared = records.traits.select(settings.maternal.traits or settings.traits, key)
        columns.append(settings.maternal.column)
        needed.append(records.using(reared))
    slots = Slots(columns, needed, settings.missing == "omit")
    role = _role(config, name)
    levels = levels or _levels(config, name, records, slots, inheritance, folder, role)

    curve, times, moments, standard = None, None, np.ones((len(records.traits), 1, 1)), np.eye(1)
    if settings.curve:
        rows = np.any(needed, axis=0)
        curve, times = curve_on_records(settings.curve, rows, records.table, (*key, "curve"))
        _check_curve(config, name, settings.curve, curve)
        standard = _standardise(curve, times[rows], settings)
        functions = curve(times) @ standard
        moments = np.array(
            [functions[own].T @ functions[own] / own.sum() for own in records.observed.T]
        )
    order = len(standard)
    kinds = [(trait, False) for trait in direct] + [(trait, True) for trait in reared]
    parts = [
        Part(
            records.traits.names[trait] + "_maternal" * maternal,
            trait,
            maternal,
            slice(at * order, (at + 1) * order),
        )
        for at, (trait, maternal) in enumerate(kinds)
    ]
    if len(parts) * order > MAX_COMPONENTS:
        raise SettingError(
            key, f"'{name}' has {len(parts) * order} components, and the limit is {MAX_COMPONENTS}."
        )
    levels = in_chosen_form(config, name, records, levels, len(parts) * order, folder)

    def counted(part: Part) -> np.ndarray:
        slots = levels.codes[-1:] if part.maternal else levels.codes[: len(weights)]
        own = [codes[records.observed[:, part.trait]] for codes in slots]
        return tally(own, levels.relationship.size)

    if not any((codes >= 0).any() for codes in levels.codes):
        raise SettingError(key, f"no record has a value for '{name}'. Remove it.")
    return RandomEffectOf(
        name=name,
        key=key,
        settings=settings,
        parts=parts,
        levels=levels,
        weights=list(weights.values()),
        curve=curve,
        times=times,
        moments=moments,
        standard=standard,
        role=role,
        individual=list(weights) == [individual_column(config)],
        records_per_level=np.column_stack([counted(part) for part in parts]),
    )


def tally(slots: list[Longs], levels: int) -> np.ndarray:
    """The records of each level. One that has a level twice counts once, and loses the second."""
    for at, codes in enumerate(slots):
        for earlier in slots[:at]:
            codes[codes == earlier] = -1
    counts = np.bincount(np.concatenate(slots) + 1, minlength=levels + 1)[1:]
    return counts.astype(np.int16 if counts.max(initial=0) < 2**15 else np.int64)


def _levels(
    config: Config,
    name: str,
    records: Records,
    slots: Slots,
    inheritance: Inheritance | None,
    folder: Path,
    role: str | None,
) -> RandomLevels:
    settings, source = config.model.random[name], config.pedigree
    if isinstance(settings.relationship, OwnRelationship):
        return supplied_levels(records, slots, settings.relationship, folder)
    if settings.relationship == "none":
        if len({column.count("*") for column in slots.columns}) > 1:
            raise SettingError(("model", "random", name), "its columns must all be crossed alike.")
        return independent_levels(records, slots)
    if settings.relationship in ("genomic", "genomic-dominance"):
        return genomic_levels(config, name, records, slots, inheritance)
    assert inheritance and source
    if settings.relationship == "dominance":
        return dominance_levels(records, slots)
    with_dam = role == "animal" and source.kind == "sire-dam" and len(slots.columns) == 2
    levels = pedigree_levels(records, slots, inheritance, with_dam and bool(settings.maternal))
    if settings.relationship == "single-step":
        return single_step_levels(config, records, inheritance, levels)
    return levels


def _role(config: Config, name: str) -> str | None:
    """A heritability belongs to the animal's own genetic effect or, failing that, its sire's."""

    def own(name: str, effect: RandomEffect) -> str | None:
        columns = list(effect_columns(name, effect))
        if effect.role:
            return effect.role
        if "sire" in map(role_of, columns) and effect.relationship not in DOMINANCE:
            return "sire"
        return "animal" if effect.genetic and columns == [individual_column(config)] else None

    roles = {other: own(other, effect) for other, effect in config.model.random.items()}
    stated = config.model.random[name].role
    return (
        None if not stated and roles[name] == "sire" and "animal" in roles.values() else roles[name]
    )


def _check_curve(config: Config, name: str, settings: Curve, curve: Basis) -> None:
    key, (low, high) = ("model", "random", name, "curve"), curve.limits
    given = config.model.random[name].variance is not None or config.model.variances
    if settings.legendre and not settings.range and given:
        raise SettingError(key, "variances of Legendre polynomials hold for one `range`. Give it.")
    check_sums(settings.sums, key)
    for time in (*settings.at, *(end for ends in settings.sums.values() for end in ends)):
        if not (low <= time <= high or (curve.is_polynomial and not settings.range)):
            raise SettingError(key, f"{time:g} is outside the curve's range, {low:g} to {high:g}.")


def summary_times(at: list[float], sums: dict[str, list[float]]) -> dict[str, Floats]:
    """By the end of each summary's name, the times that it adds up."""
    found = {f"_at_{time:.15g}": np.array([time]) for time in at}
    return found | {
        f"_{name}": np.arange(first, last + 1e-9) for name, (first, last) in sums.items()
    }


def check_sums(sums: dict[str, list[float]], key: Key) -> None:
    for first, last in sums.values():
        if not 0 <= last - first <= MAX_SUMMED:
            raise SettingError(
                (*key, "sums"), f"a sum runs upwards, over at most {MAX_SUMMED:,} steps."
            )


def _standardise(curve: Basis, times: Floats, settings: RandomEffect) -> Floats2:
    """A change of basis that gives the functions a mean square of 1.

    They are also made orthogonal, unless single entries of their covariance matrix are held.
    """
    stable, change = curve.stable(times)
    triangle = np.linalg.qr(stable / np.sqrt(len(times)), mode="r")
    independent = len(triangle) == len(curve) and np.abs(np.diag(triangle)).min() > 1e-6
    if independent and not (settings.hold or settings.structure == "diagonal"):
        return change @ np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
    squares = np.mean(curve(times) ** 2, axis=0)
    return np.diag(np.where(squares > 0, squares, 1.0) ** -0.5)
