"""The residual: its classes, its patterns of observed traits, and the records' weights."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags2, Floats, Floats2, Indices, Longs
from genevalcli.config.matrices import checked_matrix
from genevalcli.config.schema import Config
from genevalcli.config.schema import Residual as ResidualSettings
from genevalcli.errors import SettingError, listing
from genevalcli.model.covariances import CovariancePlan
from genevalcli.model.form import RESIDUAL_FLOOR, Covariance, Residual
from genevalcli.model.given import EarlierVariances
from genevalcli.model.levels import Levels, class_levels
from genevalcli.model.records import Records

KEY = ("model", "residual")
MAX_CLASSES = 1000
LINK_VARIANCES = {"probit": 1.0, "logit": np.pi**2 / 3}


@dataclass(frozen=True)
class ResidualOf:
    """The residual on the records, before its variances are known."""

    config: Config
    settings: ResidualSettings  # the config's, with what the links hold
    traits: list[str]
    classes: list[str | None]
    class_of: Indices  # by record
    pattern: Indices  # by record
    observed: Flags2  # by pattern
    class_of_pattern: Longs
    weights: Floats2 | None  # by record and trait, over `typical_weights`
    typical_weights: Floats
    individuals: Levels | None  # if each has a variance of its own
    name: str = "residual"

    def plans(self, scales: Floats, guess: Floats2) -> list[CovariancePlan]:
        settings = self.settings
        plans = []
        for index, label in enumerate(self.classes):
            given, seen = settings.variance, self.observed[self.class_of_pattern == index]
            plans.append(
                CovariancePlan(
                    key=KEY,
                    name=self.name if label is None else f"{self.name}[{label}]",
                    settings=settings,
                    given=given[label or ""] if isinstance(given, dict) else given,
                    components=self.traits,
                    basis=np.diag(scales * np.sqrt(self.typical_weights)),
                    guess=guess,
                    informed=seen.T @ seen,
                    floor=RESIDUAL_FLOOR,
                    diagonal=settings.structure == "diagonal",
                )
            )
        return plans

    def form(
        self, covariances: list[Covariance], records: Records, earlier: EarlierVariances | None
    ) -> Residual:
        settings, serial = self.config.model.residual, None
        if earlier:
            earlier.check_structure(settings, self.config.method)
        if settings.ar1 or settings.sd:
            from genevalcli.model.serial.building import serial_of

            structure = earlier.structure if earlier else {}
            serial = serial_of(self.config, records, self.class_of, structure)
        return Residual(
            covariances, self.pattern, self.observed, self.class_of_pattern, serial=serial,
            individual=self.individuals.of_record if self.individuals else None,
        )  # fmt: skip


def residual_of(config: Config, records: Records) -> ResidualOf:
    settings, observed = config.model.residual, records.observed
    classes: list[str | None] = [None]
    class_of = np.zeros(len(observed), np.uint32)
    if settings.by:
        levels = class_levels(records.table, settings.by, np.ones(len(observed), bool))
        if len(levels.labels) > MAX_CLASSES:
            raise SettingError(
                (*KEY, "by"),
                f"'{settings.by}' has {len(levels.labels):,} classes, and the limit is "
                f"{MAX_CLASSES:,}. Merge them in `data.derive`, or use `weights`.",
            )
        classes, class_of = levels.labels.to_pylist(), levels.of_record
        lacking = [
            one
            for one in classes
            if isinstance(settings.variance, dict) and one not in settings.variance
        ]
        if lacking:
            raise SettingError(
                (*KEY, "variance"),
                f"no variance is given for the class {listing(lacking)}. Add it.",
            )

    for label, rows in settings.variance.items() if isinstance(settings.variance, dict) else ():
        checked_matrix(rows, records.traits.names, (*KEY, "variance", label))

    seen = pa.array(observed @ (1 << np.arange(observed.shape[1]))).dictionary_encode()
    kinds = np.sort(seen.dictionary.to_numpy())
    keys = (
        class_of * len(kinds)
        + np.searchsorted(kinds, seen.dictionary.to_numpy())[seen.indices.to_numpy()]
    )
    present = np.bincount(keys) > 0
    class_of_pattern, kind = np.divmod(np.flatnonzero(present), len(kinds))
    patterns = (kinds[kind, None] >> np.arange(observed.shape[1]) & 1).astype(bool)
    pattern = (np.cumsum(present) - 1)[keys].astype(np.uint32)
    individuals = None
    if settings.individual:
        individuals = class_levels(records.table, settings.individual, np.ones(len(observed), bool))
    return ResidualOf(
        config, _with_links(config, records), records.traits.names, classes, class_of, pattern,
        patterns, class_of_pattern, *_weights(config, records), individuals,
    )  # fmt: skip


def _with_links(config: Config, records: Records) -> ResidualSettings:
    """A liability has no units, so its link sets its residual variance."""
    settings, names = config.model.residual, records.traits.names
    links = {trait: records.traits.settings[trait].link for trait in records.traits.categories}
    if not links:
        return settings
    held = np.full((len(names), len(names)), np.nan)
    for trait, link in links.items():
        if link == "logit":  # There is no logistic distribution with correlations.
            held[trait] = held[:, trait] = 0
        held[trait, trait] = LINK_VARIANCES[link]
    rule = (
        "a categorical trait has a residual variance of 1, or under `link: logit` one of 3.29 "
        "and no residual covariance"
    )
    for index, (*pair, value) in enumerate(settings.hold):
        i, j = (records.traits.select([one], (*KEY, "hold", index))[0] for one in pair)
        if abs(held[i, j] - value) > 0:
            raise SettingError((*KEY, "hold", index), f"{rule}. Remove this entry.")

    def exact(rows: list[list[float]]) -> list[list[float]]:
        matrix = checked_matrix(rows, names, (*KEY, "variance"))
        for i, j in np.argwhere(np.abs(matrix - held) > 2e-4):
            raise SettingError(
                (*KEY, "variance"),
                f"{rule}, but {names[i]} with {names[j]} is {matrix[i, j]:g}. Give "
                f"{held[i, j]:.3g}, and the trait's other variances on that scale.",
            )
        return np.where(np.isnan(held), matrix, held).tolist()

    given = settings.variance
    if isinstance(given, dict):
        given = {label: exact(rows) for label, rows in given.items()}
    elif given:
        given = exact(given)
    hold = [(names[i], names[j], held[i, j]) for i, j in np.argwhere(np.triu(~np.isnan(held)))]
    changes: dict[str, object] = {"variance": given, "hold": settings.hold + hold}
    if settings.structure == "diagonal":
        held[~np.eye(len(held), dtype=bool)] = 0
    if not np.isnan(held).any():
        # An earlier run's residual is still read, since it shows the scale of its variances.
        default = None if config.model.variances else held.tolist()
        changes |= {"variance": given or default, "estimate": False}
    return settings.model_copy(update=changes)


def check_earlier_scale(records: Records, matrices: list[Floats2 | None]) -> None:
    """Variances of the observed scores, or of another link, are not those of this liability."""
    for trait, matrix in product(records.traits.categories, matrices):
        wanted = LINK_VARIANCES[records.traits.settings[trait].link]
        if (
            matrix is not None
            and matrix[trait, trait]
            and abs(matrix[trait, trait] - wanted) > 1e-6
        ):
            raise SettingError(
                ("model", "variances"),
                f"the residual variance of '{records.traits.names[trait]}' is "
                f"{matrix[trait, trait]:g} there, and not {wanted:.3g}, so the variances are not "
                "on the scale of its liability. Take them from a run with the same `type` and "
                "`link`.",
            )


def _weights(config: Config, records: Records) -> tuple[Floats2 | None, Floats]:
    """Weights over their geometric mean for each trait, and those means."""
    settings, observed = config.model.residual.weights, records.observed
    if not settings:
        return None, np.ones(observed.shape[1])
    weights = np.ones(observed.shape)
    columns = (
        settings if isinstance(settings, dict) else dict.fromkeys(records.traits.names, settings)
    )
    for name, column in columns.items():
        traits = records.traits.select([name], (*KEY, "weights"))
        for one in (records.traits.settings[trait] for trait in traits):
            if one.categorical or one.type == "count":
                raise SettingError(
                    (*KEY, "weights"),
                    f"a weight divides a residual variance, which says nothing of how sure a "
                    f"record of the {one.type} trait '{one.name}' is. Give one row for each "
                    "record, and weight other traits with `weights: {TRAIT: COLUMN}`.",
                )
        values = records.table.numbers(column)
        records.table.refuse(
            records.using(traits) & (values <= 0),
            column,
            "is not a possible weight",
            "The residual variance is divided by the weight, so it must be above 0. Correct it, or "
            "leave the row out with `data.keep`.",
        )
        weights[:, traits] = np.where(observed[:, traits], values[:, None], 1.0)
    typical = np.exp(np.log(weights).sum(axis=0) / observed.sum(axis=0))
    return np.where(observed, weights / typical, 1.0), typical
