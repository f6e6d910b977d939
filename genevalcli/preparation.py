"""A run before anything is solved: its inputs read and checked, and its model built."""

from dataclasses import dataclass
from pathlib import Path

from genevalcli.config.loading import LoadedConfig
from genevalcli.config.schema import Config
from genevalcli.engines.blup import BlupOptions
from genevalcli.engines.gibbs.options import GibbsOptions
from genevalcli.engines.reml.fitting import RemlOptions
from genevalcli.inference.markers.answers import MarkerAnalysis, marker_table_names
from genevalcli.inference.posterior.answers import PosteriorAnswers, posterior_table_names
from genevalcli.inference.requests import Inference
from genevalcli.io.files import home_expanded
from genevalcli.io.output import check_folder
from genevalcli.jobs import Clock
from genevalcli.merit.publishing import INDEX_TABLE, Merit
from genevalcli.model.building import Description, Known, build_model
from genevalcli.model.forgetting import forget_what_was_modelled, forget_what_was_read
from genevalcli.model.form import Model
from genevalcli.model.records import Records, read_records
from genevalcli.report.writing import report_files
from genevalcli.results.parameters import Definitions
from genevalcli.results.trait_tables import trait_table_names
from genevalcli.results.trend import Births, trend_table_names


@dataclass(frozen=True)
class Prepared:
    """Everything read and checked, and nothing solved."""

    config: Config
    model: Model
    description: Description
    definitions: Definitions
    inference: Inference
    posterior: PosteriorAnswers
    merit: Merit
    births: Births | None
    markers: MarkerAnalysis
    start: Path | None  # the earlier results that the iterative solver starts from

    @property
    def inputs(self) -> list[str]:
        return [*self.description.checksums, *self.merit.checksums]

    @property
    def sampling(self) -> GibbsOptions:
        requests = self.merit.against_base(self.posterior.requests, self.model)
        config = self.config
        return GibbsOptions(
            config.gibbs.lengths(), config.gibbs.sampler, config.blup.solver, requests
        )


def prepare(loaded: LoadedConfig, folder: Path | None, clock: Clock) -> Prepared:
    config = loaded.config
    with clock.stage("read"):
        records = read_records(config, loaded.folder)
        forget_what_was_read(config, records)
    with clock.stage("model"):
        prepared = prepare_model(config, records, loaded.folder)
    if folder:
        files: list[Path] = []
        if config.solutions:
            from genevalcli.blupf90.solutions import SolutionsWriter, solution_files

            SolutionsWriter(config, prepared.description).check()
            files = solution_files(config)
        check_folder(folder, [*_table_names(config), *files], prepared.inputs)
    forget_what_was_modelled(config, records, prepared.model)
    return prepared


def prepare_model(
    config: Config, records: Records, folder: Path, known: Known | None = None
) -> Prepared:
    """`folder` is the one that the config's paths start from."""
    model, description = build_model(config, records, folder, known)
    if config.model.major_gene:
        from genevalcli.model.segregation.building import with_major_gene

        model, description = with_major_gene(config, model, description, folder)
    definitions: Definitions
    if model.first_stage:
        from genevalcli.merit.nonlinear import before_curves

        merit, definitions = before_curves(config, model, description, folder)
    else:
        merit = Merit.of(config, model, description, folder)
        definitions = Definitions(*merit.extended(model, description), config.inference.functions)
    model, description = definitions.model, definitions.description
    inference = Inference(config, model, description)
    posterior = PosteriorAnswers(config, model, description)
    markers = MarkerAnalysis(config, model, description)
    start = folder / home_expanded(config.blup.start) if config.blup.start else None
    births = Births.of(config, records)
    return Prepared(
        config, model, description, definitions, inference, posterior, merit, births, markers, start
    )


def blup_options(config: Config) -> BlupOptions:
    return BlupOptions(**config.blup.model_dump(exclude={"start"}))


def reml_options(config: Config) -> RemlOptions:
    return RemlOptions(**config.reml.model_dump())


def unasked_files(config: Config) -> list[str]:
    return [f"{name}.csv" for name in trend_table_names(config)] + report_files(config)[1]


def _table_names(config: Config) -> list[str]:
    names = ["variance_components", "genetic_parameters", "fixed_effects", "random_effects"]
    effects, inference = config.model.random.values(), config.inference
    optional = {
        "breeding_values": any(one.genetic for one in effects),
        INDEX_TABLE: config.index,
        "curves": config.model.curve or any(one.curve for one in effects),
        "genotype_probabilities": config.model.major_gene,
        "samples": config.method == "gibbs",
        "fixed_tests": inference.tests,
        "adjusted_means": inference.means,
        "contrasts": inference.contrasts,
        "residuals": inference.residuals,
    }
    if config.genotypes:
        from genevalcli.genomic.quality import COLUMNS

        names += COLUMNS
    names += trait_table_names(config) + posterior_table_names(config) + marker_table_names(config)
    names += report_files(config)[0]
    return [*names, "record_notes", *(name for name, wanted in optional.items() if wanted)]
