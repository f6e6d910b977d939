"""What validation refuses in a config, and what it changes."""

from contextlib import suppress
from pathlib import Path

from genevalcli.config.sampling import PosteriorRequests
from genevalcli.config.schema import Config, InferenceSettings, RandomEffect, Residual
from genevalcli.errors import InputError, Key, SettingError
from genevalcli.io.files import home_expanded
from genevalcli.model.records import Records
from genevalcli.results.finished import read_record


def bare_config(config: Config) -> Config:
    """Without earlier solutions, and without requests whose answers nobody would read."""
    changes = {
        "blup": config.blup.model_copy(update={"start": None}),
        "gibbs": config.gibbs.model_copy(update=PosteriorRequests().model_dump()),
        "inference": InferenceSettings(),
    }
    return config.model_copy(update=changes | {"base": None, "extra_columns": []})


def variance_settings(config: Config) -> dict[Key, RandomEffect | Residual]:
    found: dict[Key, RandomEffect | Residual] = {
        ("model", "random", name): one for name, one in config.model.random.items()
    }
    found["model", "residual"] = config.model.residual
    return found


def refuse_structure(config: Config, reason: str) -> None:
    for name in ("ar1", "sd", "individual"):
        if getattr(config.model.residual, name):
            raise SettingError(
                ("model", "residual", name),
                f"{reason}, with a known variance. Remove `{name}`, or use `by` or `weights`.",
            )


def refuse_unsupported(config: Config) -> None:
    model = config.model
    if model.curve:
        raise SettingError(
            ("model", "traits", 0, "curve"),
            "validation's expectations and intervals hold for records that are linear in the "
            "effects, and not for a nonlinear curve. Validate a random regression on these "
            "records, or use `geneval compare --evaluations` on a run with the earlier ones only.",
        )
    if not any(one.genetic for one in model.random.values()):
        raise SettingError(
            ("model", "random"),
            "there are no breeding values to validate. Give an effect a `relationship`.",
        )
    refuse_structure(
        config, "validation predicts each record as if it were independent of the rest"
    )
    for key, one in variance_settings(config).items():
        if one.distribution != "normal" and not one.df:
            raise SettingError(
                (*key, "distribution"),
                "the evaluations are compared at one value of the degrees of freedom. Give `df`.",
            )


def has_seen_the_records(config: Config, records: Records, folder: Path) -> bool:
    """Whether `model.variances` were estimated by a run on any of the same data files.

    A file of the same name counts, since a routine evaluation's has grown or been corrected since.
    """
    source = config.model.variances
    if source and isinstance(source.file, str):
        with suppress(InputError):
            record = read_record((folder / home_expanded(source.file)).parent)
            read = record["checksums"]
            names = {Path(name).name for name in read}
            return record["method"] != "blup" and any(
                f"sha256:{table.checksum}" in read.values() or Path(table.name).name in names
                for table in records.table.tables
            )
    return False


def estimating_again(config: Config) -> Config:
    """Estimate what `model.variances` gave, and hold what the config itself gives and holds."""

    def settings(one: RandomEffect | Residual) -> RandomEffect | Residual:
        estimate = one.variance is None or (config.method != "blup" and one.estimate)
        return one.model_copy(update={"estimate": estimate})

    model = config.model
    random = {name: settings(one) for name, one in model.random.items()}
    changes = {"variances": None, "random": random, "residual": settings(model.residual)}
    method = "reml" if config.method == "blup" else config.method
    return config.model_copy(update={"model": model.model_copy(update=changes), "method": method})
