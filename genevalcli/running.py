"""The frame of any run: its config, its folder, its checkpoints, and the files at its end."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.config.loading import ConfigLike, LoadedConfig, load_config
from genevalcli.config.schema import Config
from genevalcli.errors import ConvergenceWarning, InputError
from genevalcli.io.checkpoint import CheckpointFile
from genevalcli.io.folder import claimed
from genevalcli.io.output import (
    in_the_way,
    remove_results,
    results_folder,
    unconverged_folder,
    write_record,
    write_tables,
)
from genevalcli.jobs import Clock, Job, output_folder, thread_limit
from genevalcli.machine import peak_memory, peaks_of_other_ranks
from genevalcli.ranks import launched_ranks
from genevalcli.report.writing import REPORT, report_html, write_report
from genevalcli.results.collection import Results

IDLE_RANKS = (
    "One of the {} ranks did all the work. Ranks share only Gibbs chains, Monte Carlo REML, "
    "`solver: pcg` on Gaussian traits with independent or pedigree effects, and genotypes that "
    "are not held whole."
)
SKIPPED = (
    "The results folder has a {} that is an input or your own, so this run's was not written. "
    "Move the file to get it."
)


def run(
    config: ConfigLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    resume: bool = False,
) -> Results:
    """Run the evaluation that a config describes, as `geneval run` does.

    `config` is the path of a YAML file or a dict, in which a DataFrame can stand for any table.
    `overrides` holds `KEY=VALUE` settings. Files are written unless `config` is a dict and no
    output is named. `resume` goes on from the checkpoint in the output folder, if there is one.
    A wrong config or input raises `InputError`; a run that does not converge gives a
    `ConvergenceWarning`.
    """
    clock = Clock()
    loaded = load_config(config, overrides)
    folder = output_folder(loaded, output)
    if resume and not folder:
        raise InputError("`resume` needs the folder that holds the checkpoint. Give `output`.")

    new_job = job_kind(loaded.config)  # Before the limit, which binds only what is imported.
    with thread_limit(threads) as threads, loaded.with_lines(), ExitStack() as held:
        if folder:
            held.enter_context(claimed(folder))
        job = new_job(loaded, folder, clock)
        checkpoints, ranks = NO_CHECKPOINTS, launched_ranks.get()
        if folder:
            checkpoints = file = CheckpointFile(folder, job.identity)
            held.enter_context(file.in_use(resume))
            if ranks.waiting and (share := job.share_of_a_rank()):
                ranks.assign(partial(_work_beside, share, folder, job.identity()), lambda _: resume)
        done = job.perform(checkpoints)
        shown, tables, record = done.run, done.run.tables, done.run.record
        record["config_folder"] = str(loaded.folder.resolve())
        peaks = peaks_of_other_ranks()
        if ranks.size > 1 and not peaks:
            record["warnings"].append(IDLE_RANKS.format(ranks.size))

        def finish_record() -> None:
            record.update(threads=threads, ranks=1 + len(peaks), seconds=clock.seconds())
            record["peak_memory_bytes"] = max([peak_memory(), *peaks])
            if peaks:
                record["peak_memory_bytes_by_rank"] = [peak_memory(), *peaks]

        if folder is None:
            finish_record()
        else:
            if not record["converged"]:
                folder = unconverged_folder(folder)
                held.enter_context(claimed(folder))
            skipped = in_the_way(folder, job.unasked_files, job.inputs)
            record["warnings"] += map(SKIPPED.format, skipped)
            written = {name: one for name, one in tables.items() if f"{name}.csv" not in skipped}
            with results_folder(folder, job.inputs) as draft:
                with clock.stage("write"):
                    record["files"] = write_tables(draft, written)
                    record["files"] += done.write_more(draft) if done.write_more else []
                if loaded.config.report and REPORT not in skipped:
                    with clock.stage("report"):
                        record["files"] += write_report(draft, shown)
                finish_record()
                write_record(draft, record)
            if record["converged"]:
                remove_results(unconverged_folder(folder), job.inputs)
    if not record["converged"]:
        warnings.warn(done.shortfall, ConvergenceWarning, stacklevel=2)
    return Results(tables, record, folder, partial(report_html, shown))


def job_kind(config: Config) -> Callable[[LoadedConfig, Path | None, Clock], Job]:
    if config.method == "qtl":
        from genevalcli.qtl.job import QtlJob

        return QtlJob
    from genevalcli.evaluation import Evaluation

    return Evaluation


def _work_beside(
    share: Callable[[Checkpoints], object], folder: Path, identity: dict[str, str], resume: bool
) -> None:
    file = CheckpointFile(folder, lambda: identity, launched_ranks.get().rank)
    with file.in_use(resume):
        share(file)
