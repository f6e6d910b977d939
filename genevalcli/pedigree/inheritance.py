"""How genes pass through a pedigree, whatever kind it is."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Longs, Longs2
from genevalcli.config.schema import PedigreeSource
from genevalcli.errors import InputError
from genevalcli.pedigree.ancestry import inbreeding, inverse_root, mendelian_variances, pass_down
from genevalcli.pedigree.base import Base, base_of
from genevalcli.pedigree.building import Pedigree

# Beyond this, Mendelian sampling variances vanish in rounding and A has no inverse.
MAX_INBREEDING = 1 - 1e-9


@dataclass(frozen=True)
class Inheritance:
    """An animal's value is its shares of its parents' and of their groups', plus its own part.

    The levels of an effect are the base's groups, if any, and then the animals.
    """

    parents: Longs2  # -1 if unknown; a dam that may have been selfed stands in both places
    shares: Floats2
    base: Base | None
    base_shares: Floats2  # what the group of each unknown parent passes on
    inbreeding: Floats
    ignore_inbreeding: bool = False

    @property
    def groups(self) -> int:
        return len(self.base.labels) if self.base else 0

    def links(self) -> tuple[Longs2, Floats2]:
        """By animal: the levels that it inherits from, or -1, and its shares of them."""
        if not self.base:
            return self.parents, self.shares
        levels = np.where(self.parents < 0, -1, self.parents + self.groups)
        return np.hstack([levels, self.base.of_parent]), np.hstack([self.shares, self.base_shares])

    def from_groups(self, values: Floats2) -> Floats2:
        """Each level's expected value, given a row of values for each group."""
        levels, shares = self.links()
        top = ((self.groups, 0), (0, 0))
        expected = np.vstack([values, np.zeros((len(levels), values.shape[1]))])
        pass_down(np.pad(levels, top, constant_values=-1), np.pad(shares, top), expected)
        return expected

    def mendelian(self) -> Floats:
        diagonal = 1 + self.inbreeding * (not self.ignore_inbreeding)
        return mendelian_variances(self.parents, self.shares, diagonal) - self.from_metafounders()

    def root(self) -> tuple[sp.csr_array, float]:
        """F with F'F = A⁻¹, and log det A. Fixed groups have columns in F but no rows."""
        mendelian = self.mendelian()
        root = inverse_root(*self.links(), mendelian, self.groups)
        log_determinant = float(np.log(mendelian).sum())
        if self.base and self.base.kind != "fixed":
            root = below_base(np.linalg.cholesky(self.base.covariance), root)
            log_determinant += np.linalg.slogdet(self.base.covariance)[1]
        return root, log_determinant

    def variances(self) -> Floats:
        """The prior variance of each level. Fixed groups add none."""
        variances = np.concatenate([np.ones(self.groups), 1 + self.inbreeding])
        if self.base and self.base.kind == "random":
            shares = self.from_groups(np.eye(self.groups))[self.groups :]
            variances[self.groups :] += np.einsum("ag,ag->a", shares, shares)
        elif self.base:
            variances[: self.groups] = np.diag(self.base.covariance)
        return variances

    def with_founders(self, dams_of: Longs, unrelated: int) -> "Inheritance":
        """Put new founders first: the unknown dams of some animals, then some unrelated ones."""
        count = len(dams_of) + unrelated
        if not count:
            return self
        top = ((count, 0), (0, 0))
        parents = np.pad(
            np.where(self.parents < 0, -1, self.parents + count), top, constant_values=-1
        )
        parents[dams_of + count, 1] = np.arange(len(dams_of))
        base, coefficients = self.base, np.pad(self.inbreeding, (count, 0))
        if base:
            of_parent = np.pad(base.of_parent, top, constant_values=-1)
            of_parent[: len(dams_of)] = base.of_parent[dams_of, 1:]
            of_parent[dams_of + count, 1] = -1
            if base.kind == "metafounders":
                coefficients[:count] = (
                    np.append(np.diag(base.covariance), 0)[of_parent[:count, 0]] / 2
                )
            if base.kind == "fixed" and unrelated:
                of_parent[len(dams_of) : count] = self.groups
                labels = pa.concat_arrays([base.labels, pa.array(["no ID"])])
                base = replace(base, labels=labels, covariance=np.eye(len(labels)))
            base = replace(base, of_parent=of_parent)
        shares, base_shares = (
            np.pad(one, top, constant_values=0.5) for one in (self.shares, self.base_shares)
        )
        return Inheritance(parents, shares, base, base_shares, coefficients, self.ignore_inbreeding)

    def from_metafounders(self) -> Floats:
        """The variance that metafounders explain in their own progeny."""
        if not (self.base and self.base.kind == "metafounders"):
            return np.zeros(len(self.parents))
        return 1 - mendelian_variances(self.base.of_parent, 0.5, np.diag(self.base.covariance))


def below_base(lower: Floats2, root: sp.csr_array) -> sp.csr_array:
    """The animals' rows of a root, under those of a base whose covariance has this factor."""
    top = sp.csr_array(np.linalg.inv(lower))
    top.resize(len(lower), root.shape[1])
    return sp.vstack([top, root], format="csr")


def inheritance_of(
    pedigree: Pedigree, source: PedigreeSource, gamma: Floats2 | None = None
) -> Inheritance:
    parents, base = pedigree.parents, base_of(pedigree, source, gamma)
    shares = base_shares = np.broadcast_to(0.5, parents.shape)
    if source.kind == "sire-mgs":
        # The dam is half her sire and half her unknown dam, whom her group stands for.
        shares = np.tile([0.5, 0.25], (len(parents), 1))
        base_shares = np.where(parents < 0, 0.5, [0.5, 0.25])
    elif source.selfing_rate:
        require_sexes(pedigree, "`selfing_rate`")
        open_pollinated = (parents[:, 0] < 0) & (parents[:, 1] >= 0)
        parents, shares = parents.copy(), shares.copy()
        parents[open_pollinated, 0] = parents[open_pollinated, 1]
        shares[open_pollinated, 0] = source.selfing_rate / 2
        base_shares = np.where(open_pollinated[:, None], 0.5 - shares, 0.5)

    plain = Inheritance(parents, shares, base, base_shares, np.zeros(len(parents)))
    from_base = None
    if base and base.kind == "metafounders":
        contributions = np.vstack([plain.from_groups(np.eye(plain.groups)), np.zeros(plain.groups)])
        sire, dam = contributions[np.where(parents < 0, base.of_parent, parents + plain.groups).T]
        from_base = np.sum(sire @ base.covariance * dam, axis=1) / 2, plain.from_metafounders()
    coefficients = inbreeding(parents, shares, from_base)
    if coefficients.max() > MAX_INBREEDING:
        worst = int(coefficients.argmax())
        raise InputError(
            f"{pedigree.where(worst)}: '{pedigree.ids[worst]}' is inbred to within 1e-9 of 1, so "
            "it cannot be told from its parents. Give such a line one ID, or use `clone_of`."
        )
    return replace(plain, inbreeding=coefficients, ignore_inbreeding=not source.inbreeding)


def require_sexes(pedigree: Pedigree, needed_by: str) -> None:
    read = pedigree.source
    if not read.sexes_known:
        raise InputError(
            f"{read.table.name}: {needed_by} depends on which parent is the dam, and the headers "
            f"'{read.roles['sire']}' and '{read.roles['dam']}' do not say. Add `dam: COLUMN` under "
            "`pedigree`."
        )
