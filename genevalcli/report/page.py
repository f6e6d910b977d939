"""The sections in their order, and the page that holds them."""

import re
from collections.abc import Callable
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from genevalcli.report.blocks import Section, fixed
from genevalcli.report.run import Run
from genevalcli.report.sections import (
    animals,
    convergence,
    curves,
    genotypes,
    major_gene,
    model,
    nonlinear,
    parameters,
    qtl,
    qtl_posterior,
    reliability,
    residuals,
    structure,
    trend,
)
from genevalcli.report.sections.verdict import verdict
from genevalcli.report.writing import spared

# By anchor. A function returns None where a run has nothing for it.
SECTIONS: dict[str, Callable[[Run], Section | None]] = {
    "parameters": parameters.genetic_parameters,
    "fitted": nonlinear.fitted_curves,
    "curves": curves.curves,
    "gene": major_gene.major_gene,
    "animals": animals.top_animals,
    "trend": trend.genetic_trend,
    "inbreeding": trend.inbreeding,
    "reliability": reliability.reliabilities,
    "genotypes": genotypes.quality_control,
    "markers": genotypes.marker_effects,
    "structure": structure.residual_structure,
    "residuals": residuals.residual_checks,
    "convergence": convergence.convergence,
    "model": model.model_and_inputs,
}
SCAN_SECTIONS: dict[str, Callable[[Run], Section | None]] = {
    "profiles": qtl.profiles,
    "peaks": qtl.peaks,
    "posterior": qtl_posterior.loci,
    "typing": qtl.typing,
    "convergence": qtl_posterior.chains,
    "model": model.model_and_inputs,
}
LONGEST_LABEL = 80
# Control characters, halves of characters, and what would turn the direction of later text.
UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
RIGHT_TO_LEFT = re.compile("{0}+(?: +{0}+)*".format("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"))


def render(run: Run) -> str:
    sections = {}
    for anchor, make in (SCAN_SECTIONS if run.record["method"] == "qtl" else SECTIONS).items():
        with spared(f"The report's section on {anchor}", run.record):
            if section := make(run):
                sections[anchor] = section
    attention = [line for section in sections.values() for line in section.attention]
    return _template().render(verdict=verdict(run, attention), sections=sections)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("genevalcli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {"label": _label, "prose": _prose, "fixed": fixed}
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html")


def _visible(value: object) -> object:
    return type(value)(UNSEEN.sub("\ufffd", value)) if isinstance(value, str) else value


def _label(text: str) -> Markup:
    """A name or an ID. A very long one loses its middle."""
    if len(text) > LONGEST_LABEL:
        text = f"{text[: LONGEST_LABEL - 25]}…{text[-24:]}"
    return _isolated(text)


def _prose(text: str) -> Markup:
    """A sentence, in which settings stand between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(_isolated(text))))


def _isolated(text: str) -> Markup:
    """Hebrew and Arabic words would otherwise pull the numbers beside them out of place."""
    return Markup(RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(escape(text))))
