"""A finished Gibbs run, as its results folder holds it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from genevalcli.engines.gibbs.liability_scale import scaling_terms, standardised_traits
from genevalcli.errors import InputError
from genevalcli.io.files import read_bytes
from genevalcli.io.labels import cleaned
from genevalcli.model.form import Categories, Covariance, Model
from genevalcli.model.priors import InverseWishart
from genevalcli.results.finished import read_record
from genevalcli.results.formulas import VARIANCE, Quantity

HIDDEN_SD = "hidden SD"
_ARRAYS = ("basis", "start", "free", "informed")


def stored_covariances(model: Model) -> list[dict[str, Any]]:
    """For the run's record: the estimated matrices' layouts and priors, in internal units."""

    def plain(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: np.asarray(one).tolist() for key, one in fields.items()}

    return [
        plain({key: getattr(one, key) for key in ("effect", "components", "floor", *_ARRAYS)})
        | {"rank": one.rank, "prior": plain(vars(one.prior)) if one.prior else None}
        for one in model.all_covariances
        if one.estimated
    ]


def flat_scales(model: Model, traits: list[str]) -> dict[str, str]:
    """By categorical trait, the scale of its fixed effects' flat prior, where that matters."""
    standardised = [one.trait for one in standardised_traits(model)]
    return {
        traits[one.trait]: HIDDEN_SD if one.trait in standardised else "residual SD"
        for one in model.outcomes
        if isinstance(one, Categories) and scaling_terms(model, one)
    }


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "StoredRun":
        record = read_record(folder)
        if record["method"] != "gibbs":
            raise InputError(
                f"{folder} is a {record['method']} run, which has no draws. Use `method: gibbs`."
            )
        if "posterior" not in record:
            raise InputError(
                f"{folder} comes from an earlier geneval, which kept too little of its model. "
                "Run it again."
            )
        if not record["converged"]:
            raise InputError(f"{folder} did not converge, so its draws are not the posterior's.")
        return cls(folder, record)

    def table(self, name: str) -> pa.Table:
        path = self.folder / f"{name}.csv"
        content = read_bytes(path)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if digest != self.record["file_checksums"].get(path.name):
            raise InputError(f"{path} was changed after the run. Restore it, or run it again.")
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types={"animal": pa.string()}),
        )
        return table.rename_columns(cleaned(pa.array(table.column_names)).to_pylist())

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """By quantity, chain and draw."""
        table = self.table("samples")
        chains = table["chain"][-1].as_py()
        columns = zip(table.column_names[2:], table.columns[2:], strict=True)
        return {name: numbers(one).reshape(chains, -1) for name, one in columns}

    @cached_property
    def covariances(self) -> list[Covariance]:
        """Those that were estimated."""
        found = []
        for one in self.record["posterior"]["covariances"]:
            fields = one | {key: np.array(one[key]) for key in _ARRAYS}
            if prior := one["prior"]:
                arrays = {key: np.array(prior[key]) for key in ("sums_of_squares", "spread")}
                fields["prior"] = InverseWishart(**prior | arrays)
            found.append(Covariance(**fields))
        return found

    def matrices(self, covariance: Covariance) -> np.ndarray:
        """One matrix's draws in internal units, by chain and draw."""
        if (covariance.free & ~covariance.informed).any():
            raise InputError(
                f"no record bears on some covariances of '{covariance.effect}', so "
                f"{self.folder / 'samples.csv'} does not hold their draws"
            )
        leading, names = next(iter(self.samples.values())).shape, covariance.components
        matrices = np.tile(covariance.in_user_units(covariance.start), (*leading, 1, 1))
        for i, j in np.argwhere(np.triu(covariance.free)):
            drawn = self.draws_of(VARIANCE, covariance.effect, names[i], names[j])
            matrices[..., i, j] = matrices[..., j, i] = drawn
        inverse = np.linalg.inv(covariance.basis)
        return np.where(covariance.free, inverse @ matrices @ inverse.T, covariance.start)

    def draws_of(self, parameter: str, effect: str, first: str, second: str) -> np.ndarray:
        return self.samples[Quantity(parameter, effect, first, second, np.zeros(0)).name]


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """With NaN for an empty cell."""
    return column.cast(pa.float64(), safe=False).to_numpy()
