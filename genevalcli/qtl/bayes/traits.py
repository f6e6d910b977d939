"""A trait's records, priors and proposals, as the sampler takes them."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.config.qtl_posterior import PosteriorSettings
from genevalcli.errors import SettingError, suggestion
from genevalcli.qtl import markov
from genevalcli.qtl.bayes.form import Line, Target
from genevalcli.qtl.bayes.layout import Layout
from genevalcli.qtl.cross import CrossTrait

# The defaults, as shares of the records' variance about their fixed effects: what one additive
# effect explains on average, and the scale of the residual variance.
EXPLAINED, RESIDUAL = 1 / 8, 1 / 4
# No prior may be further than this factor from the records' SD.
FURTHEST = 1e6


@dataclass(frozen=True)
class Trait:
    name: str
    effects: tuple[str, ...]
    unit: float
    priors: dict[str, float]  # by setting, in the user's units
    individuals: Longs  # by record
    basis: Floats2  # by column and record
    line: Line
    target: Target

    @property
    def single(self) -> bool:
        return self.target.fewest == 1

    @classmethod
    def of(cls, layout: Layout, trait: CrossTrait, settings: PosteriorSettings) -> "Trait":
        cross, single = layout.cross, settings.loci == "one"
        unit, priors = unit_of(trait), priors_of(layout, trait, settings)
        response, basis = trait.residuals / unit, _oriented(trait.basis)
        individuals = trait.individuals
        if not settings.likelihood:
            response, basis, individuals = response[:0], np.zeros((0, 0)), individuals[:0]
        line = layout.line(individuals)
        precisions = np.array([(unit / priors[f"{name}_sd"]) ** 2 for name in cross.effects])
        target = Target(
            response=response,
            fixed=len(basis),
            coding=cross.coding,
            precisions=precisions,
            prior_squares=settings.residual_df * priors["residual_scale"] / unit**2,
            prior_df=float(settings.residual_df),
            expected=float(settings.expected_loci),
            fewest=int(single),
            most=1 if single else settings.most_loci,
            offers=_offers(layout, trait, precisions, line),
        )
        return cls(trait.name, cross.effects, unit, priors, individuals, basis, line, target)


def number_prior(target: Target) -> Floats:
    """From 0 to the most: Poisson, within the limits."""
    logarithms = np.cumsum([0, *np.log(target.expected / np.arange(1, target.most + 1))])
    chances = np.exp(logarithms - logarithms.max())
    chances[: target.fewest] = 0
    return chances / chances.sum()


def unit_of(trait: CrossTrait) -> float:
    return float(np.sqrt(trait.residuals @ trait.residuals / np.subtract(*trait.basis.shape)))


def priors_of(layout: Layout, trait: CrossTrait, settings: PosteriorSettings) -> dict[str, float]:
    """By setting, in the user's units."""
    cross, unit = layout.cross, unit_of(trait)
    names = [one.name for one in cross.traits]

    def given(name: str, default: float, power: int = 1) -> float:
        value = getattr(settings, name)
        if isinstance(value, dict):
            for other in (one for one in value if one not in names):
                fault = f"'{other}' is not one of the traits. {suggestion(other, names)}"
                raise SettingError(("qtl", "posterior", name, other), fault)
            value = value.get(trait.name)
        value = value or default
        if not 1 / FURTHEST <= value ** (1 / power) / unit <= FURTHEST:
            raise SettingError(
                ("qtl", "posterior", name),
                f"{value:g} is out of all proportion to '{trait.name}', whose SD is {unit:.3g}. "
                "Give it in the trait's own units.",
            )
        return float(value)

    spread = markov.shares(cross.genotypes) @ cross.coding[:, 0] ** 2
    priors = {"additive_sd": given("additive_sd", unit * np.sqrt(EXPLAINED / spread))}
    if "dominance" in cross.effects:
        priors["dominance_sd"] = given("dominance_sd", priors["additive_sd"])
    scale = given("residual_scale", RESIDUAL * unit**2, 2)
    return priors | {"residual_scale": scale, "residual_df": settings.residual_df}


def _oriented(basis: Floats2) -> Floats2:
    """Rows that depend only on the space, so that no effect's order or unit changes a draw."""
    turn, triangle = np.linalg.qr(basis.T @ np.random.default_rng(0).standard_normal(basis.shape))
    return (basis @ turn * np.sign(triangle.diagonal())).T


def _offers(layout: Layout, trait: CrossTrait, precisions: Floats, line: Line) -> Floats:
    """Half the proposals are uniform. The rest follow a regression scan's posterior, either over
    the whole map or within each chromosome.
    """
    residuals, scores = trait.residuals / unit_of(trait), []
    for codes in layout.expected_codes(trait):
        products, totals = codes @ codes.swapaxes(1, 2) + np.diag(precisions), codes @ residuals
        fitted = (totals[:, None] @ np.linalg.pinv(products) @ totals[..., None]).ravel()
        left = np.maximum(1 - fitted / (residuals @ residuals), 1e-9)
        scores.append(-len(residuals) / 2 * np.log(left))
    widths = np.diff(line.edges) / line.edges[-1]

    def posterior(scores: Floats, prior: Floats) -> Floats:
        chances = prior * np.exp(scores - scores.max())
        return chances * prior.sum() / chances.sum()

    within = [posterior(own, widths[line.chromosome == at]) for at, own in enumerate(scores)]
    offers = np.cumsum(
        2 * widths + posterior(np.concatenate(scores), widths) + np.concatenate(within)
    )
    return np.append(0, offers / offers[-1])
