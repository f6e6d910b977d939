"""A run with `method: qtl`: from its checked cross to its tables and its record."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from genevalcli.checkpoints import Checkpoints
from genevalcli.compiled import Longs
from genevalcli.config.loading import LoadedConfig
from genevalcli.errors import counted
from genevalcli.io.labels import encode
from genevalcli.io.output import check_folder
from genevalcli.jobs import Clock, Done, checkpoint_identity
from genevalcli.machine import require_memory
from genevalcli.qtl import quality, scanning
from genevalcli.qtl.cross import Cross, CrossTrait
from genevalcli.qtl.permutations import typing_strata
from genevalcli.qtl.reading import read_cross
from genevalcli.qtl.scores import Ranking, odd_shape
from genevalcli.report.run import Run
from genevalcli.report.writing import report_files
from genevalcli.results.accounts import ending, provenance, record_counts, record_notes

# Records of the best typed individuals with this many times the variance of all were chosen for it.
SELECTED = 1.5
COARSER = "Raise `qtl.step`, thin the markers, or scan some chromosomes at a time."

log = logging.getLogger(__name__)


class QtlJob:
    """A `Job`."""

    def __init__(self, loaded: LoadedConfig, folder: Path | None, clock: Clock) -> None:
        config = loaded.config
        assert config.qtl
        self._config, self.settings, self._clock = config, config.qtl, clock
        with clock.stage("read"):
            self.read = read_cross(config, loaded.folder)
        cross = self.read.cross
        self.genome = scanning.Genome.of(self._scanned(cross), self.settings.step)
        self._typed = np.vstack([one.calls for one in cross.chromosomes]) > 0
        self._strata = [self._strata_of(one) for one in cross.traits]
        self.warnings = self.read.warnings + self._selection_warnings() + self._shape_warnings()
        self.inputs = list(self.read.checksums)
        asked, self.unasked_files = report_files(config)
        tables, self.bayesian = [*scanning.TABLES, *quality.TABLES, "record_notes"], None
        if self.settings.posterior:
            from genevalcli.qtl.bayes.mapping import BayesianMapping

            self.bayesian = BayesianMapping(cross, config)
            tables += self.bayesian.tables
        if folder:
            check_folder(folder, [*tables, *asked], self.inputs)

    @property
    def counts(self) -> dict[str, Any]:
        records = self.read.records
        cross = self.read.counts | {"positions": len(self.genome.positions)}
        return record_counts(records, records.observed) | {"cross": cross}

    @property
    def memory(self) -> int:
        """The probabilities, a trait's own copy, and what its scanner makes of that."""
        cross = self.read.cross
        return 8 * len(self.genome.positions) * len(cross.ids) * (5 * cross.genotypes - 3)

    def identity(self) -> dict[str, str]:
        free = {"qtl": {"significance", "lod_drop", "interval"}}
        return checkpoint_identity(self._config, self.read.checksums.values(), free, {})

    def share_of_a_rank(self) -> Callable[[Checkpoints], object] | None:
        return self.bayesian.run if self.bayesian else None

    def perform(self, checkpoints: Checkpoints) -> Done:
        read, genome, settings = self.read, self.genome, self.settings
        cross = read.cross
        sizes = counted(len(cross.ids), "individual"), counted(len(genome.positions), "position")
        log.info("%s, %s", *sizes)
        require_memory(self.memory, "The scan", COARSER)
        with self._clock.stage("probabilities"):
            chances = genome.probabilities()
            checks, doubts = quality.marker_quality(cross, chances[genome.of_markers], read.codes)
        with self._clock.stage("fit"):
            tables = scanning.scan_tables(genome, chances, self._strata, settings, checkpoints)
        del chances
        tables |= checks | {"record_notes": record_notes(read.records)}
        strata = [np.bincount(one).tolist() for one in self._strata]
        record = {
            **ending(self._config, True),
            "iterations": 0,
            "log_likelihood": None,
            "qtl": {
                "codes": read.codes[: cross.genotypes],
                "lod_drop": scanning.lod_drop(cross, settings),
                "strata": dict(zip(read.records.traits.names, strata, strict=True)),
            },
            "warnings": self.warnings + doubts,
            "counts": self.counts,
            **provenance(self._config, read.checksums),
            "seed": settings.seed,
        }
        if not self.bayesian:
            return Done(Run(tables, record), "")
        with self._clock.stage("posterior"):
            posterior = self.bayesian.run(checkpoints)
        record |= ending(self._config, posterior.converged) | posterior.record
        record["warnings"] += posterior.warnings
        return Done(Run(tables | posterior.tables, record), " ".join(posterior.warnings))

    def _scanned(self, cross: Cross) -> Cross:
        if self.settings.algorithm != "em" or not self.settings.normal_scores:
            return cross
        traits = [Ranking(one).scores() if odd_shape(one) else one for one in cross.traits]
        return replace(cross, traits=traits)

    def _shape_warnings(self) -> list[str]:
        settings = self.settings
        if settings.normal_scores and settings.algorithm == "em":
            outcome = (
                "so the scan is of its normal scores, and effects are those on a middling record. "
                "Check its outliers, or transform it with `data.derive`."
            )
        elif not settings.normal_scores and (settings.algorithm == "em" or settings.posterior):
            outcome = "which a mixture may take for QTL. Remove `qtl.normal_scores: false`."
        else:
            return []
        shapes = {one.name: odd_shape(one) for one in self.read.cross.traits}
        return [f"{name} has {shape}, {outcome}" for name, shape in shapes.items() if shape]

    def _strata_of(self, trait: CrossTrait) -> Longs:
        if column := self.settings.strata_column:
            return encode(self.read.records.table.text(column).take(trait.rows).fill_null(""))[0]
        if self.settings.strata.lower() == "none":
            return np.zeros(len(trait.rows), np.int64)
        return typing_strata(self._typed[:, trait.individuals])

    def _selection_warnings(self) -> list[str]:
        warnings = []
        for trait, strata in zip(self.read.cross.traits, self._strata, strict=True):
            groups = typing_strata(self._typed[:, trait.individuals])
            squares = trait.residuals**2
            best = squares[groups == groups.max()]
            if len(best) < 20 or best.mean() < SELECTED * squares.mean():
                continue
            start = f"Individuals with extreme values of {trait.name} have more markers typed"
            if self.settings.algorithm == "haley-knott":
                warnings.append(
                    f"{start}. Haley-Knott regression then overstates LODs and effects, and "
                    "`algorithm: em` does not."
                )
            if self.settings.permutations and not strata.any():
                warnings.append(f"{start}, so the thresholds need `strata: auto` to be right.")
        return warnings
