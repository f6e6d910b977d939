"""The keys under `qtl.posterior`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from genevalcli.config.priors import Positive
from genevalcli.config.types import AnyCase, Name, Section, short_for
from genevalcli.config.unions import by_shape
from genevalcli.errors import Key

ByTrait = Annotated[
    Positive | dict[Name, Positive] | None, by_shape(dict, dict[Name, Positive], Positive | None)
]


def _in_words(value: Any) -> Any:
    return "one" if str(value) == "1" else value


class PosteriorSettings(Section):
    loci: Annotated[Literal["one", "unknown"], BeforeValidator(_in_words), AnyCase] = "unknown"
    expected_loci: Annotated[float, Field(ge=0.001, le=200)] = 3
    most_loci: Annotated[int, Field(ge=1, le=200)] = 30
    additive_sd: ByTrait = None
    dominance_sd: ByTrait = None
    residual_scale: ByTrait = None
    residual_df: Annotated[float, Field(ge=0.1, lt=1e100)] = 1
    likelihood: bool = True

    def faults(self, cross: str) -> Iterator[tuple[Key, str]]:
        key, given = ("qtl", "posterior"), self.model_fields_set
        for name in ("expected_loci", "most_loci"):
            if self.loci == "one" and name in given:
                yield (*key, name), "this is for `loci: unknown`. Remove one of the two."
        if self.expected_loci > self.most_loci and "expected_loci" in given:
            yield (*key, "expected_loci"), f"this is over `most_loci`, {self.most_loci}."
        if self.dominance_sd and cross == "backcross":
            yield (*key, "dominance_sd"), "a backcross shows no dominance. Remove this."


Posterior = Annotated[PosteriorSettings, short_for("loci")]
