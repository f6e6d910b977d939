"""Which form a genomic relationship takes: held whole, by its markers, or by an APY core."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from genevalcli.compiled import Longs
from genevalcli.config.schema import Config
from genevalcli.config.sources import TableSource
from genevalcli.errors import SettingError
from genevalcli.genomic.apy import ApyMatrix
from genevalcli.genomic.costs import Work, apy_work, dense_work, marker_work
from genevalcli.machine import memory_text, spare_memory
from genevalcli.model.animal_lists import read_animals
from genevalcli.model.genomic import dense_form
from genevalcli.model.implicit import Implicit, ImplicitGenotyped
from genevalcli.model.random_levels import RandomLevels
from genevalcli.model.records import Records
from genevalcli.model.relationship import Genotyped
from genevalcli.ranks import launched_ranks

KEY = ("genotypes", "core")
# `reliability: auto` approximates reliabilities if exact ones would take longer than this.
LONGEST_INVERSION = 4 * 3600
# With a choice, a form may take this share of the spare memory.
SAFE_SHARE = 0.9
# APY is an approximation, so it must promise to be this many times faster than the exact forms,
# and to save this many seconds.
APY_GAIN, APY_SAVING = 3, 600
# Below these seconds the dense form is kept, whatever the others promise.
TRIFLE = 1.0
ITERATIONS = 150
DESCRIPTIONS = {
    "dense": "held whole",
    "markers": "applied through the markers, which is exact",
    "apy": "approximated by APY",
    "marker model": "not formed, since the markers are sampled",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    config: Config
    genotyped: Genotyped
    levels: int
    width: int

    def seconds(self, work: Work, ranks: int = 1) -> float:
        """With the iterative solver. Monte Carlo REML is worth many solves."""
        config = self.config
        solves = 0.15 * config.reml.samples + 20 if config.method == "reml" else 1
        return work.setup + solves * ITERATIONS * work.product / ranks

    @property
    def inverting(self) -> Work:
        """The direct solver's factor ends in a dense tail, with about one level in a hundred."""
        dense = dense_work(self.genotyped.matrix, self.width)
        tail = self.width * (len(self.genotyped.levels) + self.levels / 100)
        return Work(dense.memory + 16 * tail**2, dense.setup + tail**3 / 3e10, 0)


def in_chosen_form(
    config: Config, name: str, records: Records, levels: RandomLevels, width: int, folder: Path
) -> RandomLevels:
    """From levels in the dense form, of which nothing has been worked out yet."""
    genotyped, source, genotypes = levels.relationship.genomic, config.genotypes, records.genotypes
    if not (genotyped and source and genotypes) or genotyped.reason:
        return levels
    job = _Job(config, genotyped, levels.relationship.size, width)
    asked, checksums, needing = source.core, levels.checksums, _needing_entries(config)
    core: Longs | int | None = asked if isinstance(asked, int) else None
    if isinstance(asked, TableSource):
        fault = "is not among the animals whose genotypes passed quality control"
        listed = read_animals(asked, folder, "core", genotypes.ids, fault, "Take it off the list.")
        core, checksums = np.unique(listed.rows), checksums | listed.checksums

    if asked in ("auto", "none"):
        form, reason = ("dense", needing) if needing else _cheapest(job, asked == "auto")
    elif asked == "markers" and needing:
        raise SettingError(KEY, f"{needing}, and `markers` never forms it. Use `auto`.")
    else:
        form, reason = "markers" if asked == "markers" else "apy", "`genotypes.core` asks for it"

    matrix = ApyMatrix.of(genotyped.matrix, core) if form == "apy" else genotyped.matrix
    chosen = Genotyped(matrix, genotyped.levels, genotyped.pedigree, genotyped.group_shares)
    if form == "dense" or (form == "apy" and (needing or _exact_reliabilities(job))):
        relationship = dense_form(chosen, job.levels)
    else:
        relationship = Implicit(ImplicitGenotyped(chosen, job.levels))
    assert relationship.genomic
    relationship.genomic.form, relationship.genomic.reason = form, reason
    log.info("%s", form_text(name, form, reason))
    return replace(levels, relationship=relationship, checksums=checksums)


def form_text(name: str, form: str, reason: str) -> str:
    return f"The genomic relationships of '{name}' are {DESCRIPTIONS[form]}: {reason}."


def _needing_entries(config: Config) -> str | None:
    """Why products with Gw will not do, if they will not."""
    needs = {
        "`method: gibbs`": config.method == "gibbs",
        f"`reml.algorithm: {config.reml.algorithm}`": (
            config.method == "reml" and config.reml.algorithm != "monte-carlo"
        ),
        "`blup.solver: direct`": config.blup.solver == "direct",
        "`blup.reliability: exact`": config.blup.reliability == "exact",
        "`markers.tests: exact`": config.markers.tests == "exact",
    }
    needs |= {f"`inference.{key}`": True for key in config.inference.needing_factor}
    return next((f"{one} needs the whole matrix" for one, needed in needs.items() if needed), None)


def _exact_reliabilities(job: _Job) -> bool:
    """Whether they are wanted, and can be afforded."""
    blup, work = job.config.blup, job.inverting
    wanted = blup.reliability == "auto" and blup.solver == "auto"
    return wanted and work.memory < SAFE_SHARE * spare_memory() and work.setup < LONGEST_INVERSION


def _cheapest(job: _Job, approximating: bool) -> tuple[str, str]:
    if _exact_reliabilities(job):
        return "dense", "that gives exact reliabilities"
    matrix, room = job.genotyped.matrix, SAFE_SHARE * spare_memory()
    dense, apy = dense_work(matrix, job.width), apy_work(matrix, job.width, None)
    ranks = launched_ranks.get().size
    by_markers, whole = job.seconds(marker_work(matrix, job.width), ranks), job.seconds(dense)
    exact = min(by_markers, whole if dense.memory < room else np.inf)
    quick = job.seconds(apy, ranks)
    if approximating and apy.memory < room and max(APY_GAIN * quick, quick + APY_SAVING) < exact:
        return "apy", f"an exact form would take about {exact / quick:.0f} times as long"
    if dense.memory >= room:
        return "markers", f"the whole matrix would need {memory_text(dense.memory)}"
    # Without a blend or a ridge, only the markers need no inverse.
    if whole < max(by_markers, TRIFLE) and matrix.of_pedigree + matrix.ridge > 0:
        return "dense", "that is quickest"
    return "markers", "that is quickest"
