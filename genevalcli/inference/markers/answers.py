"""The `markers` section of a config: checked before the fit, and answered after it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2
from genevalcli.config.schema import Config
from genevalcli.engines.blup import BlupOptions, blup
from genevalcli.engines.fit import Fit
from genevalcli.engines.modes.fitting import Curvature, posterior_mode
from genevalcli.errors import SettingError
from genevalcli.inference.markers.effects import Split, back_solved
from genevalcli.inference.markers.names import EFFECTS, FORMAT_VERSION, REMAINDERS, WINDOWS
from genevalcli.inference.markers.scan import Scan, exact_flops, exact_scan, sampled_scans
from genevalcli.inference.markers.windows import planned_windows
from genevalcli.io.output import with_gaps
from genevalcli.model.building import Description
from genevalcli.model.form import SERIAL, Model
from genevalcli.results.effect_tables import column_prefixes

# `tests: auto` spends a few seconds at most. After a chain it must also invert the equations.
MOST_FLOPS = 1e11
MOST_EQUATIONS = 100_000
FAMILY_ERROR = 0.05
LABELS = ["marker", "chromosome", "position", "allele", "other_allele"]


@dataclass(frozen=True)
class MarkerAnswers:
    tables: dict[str, pa.Table] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)


def marker_table_names(config: Config) -> list[str]:
    return [EFFECTS, WINDOWS, REMAINDERS] if config.genotypes and config.markers.effects else []


class MarkerAnalysis:
    def __init__(self, config: Config, model: Model, description: Description) -> None:
        self._config, self._sampled_model, settings = config, model, config.markers
        self._genotyped = {
            at: term.relationship.genomic
            for at, term in enumerate(model.random)
            if term.relationship.genomic and settings.effects
        }
        asked = settings.tests in ("exact", "sampled")
        if not self._genotyped:
            if asked or settings.window_mb or settings.window_markers:
                raise SettingError(
                    ("markers",),
                    "tests and windows need marker effects. Give an effect a genomic "
                    "`relationship`, leave `effects` on, or remove these settings.",
                )
            return
        assert description.records.genotypes
        self._genotypes = description.records.genotypes
        self._windows = planned_windows(self._genotypes.table, settings)
        self._obstacle = self._obstacle_to_tests(model)
        if asked and self._obstacle:
            raise SettingError(("markers", "tests"), self._obstacle)

    def run(
        self, model: Model, description: Description, fit: Fit, optimum: object
    ) -> MarkerAnswers:
        """It needs the equations as the fit left them, so it comes before other inference."""
        if not self._genotyped:
            return MarkerAnswers()
        splits = {at: self._split(at, model, fit) for at in self._genotyped}
        why_untested = self._why_untested(model, fit)
        scans = {} if why_untested else self._scans(model, fit, optimum, splits)
        effects, windows, traits = [], [], {}
        remainders: dict[str, pa.Array] = {}
        prefixes, pedigree = column_prefixes(description), description.records.pedigree
        for at, split in splits.items():
            effect, markers = description.effects[at], split.genotyped.matrix.markers
            names = [prefixes.get(at, f"{effect.name}_") + one for one in effect.outputs]
            effects.append(self._effect_table(at, names, split, scans.get(at), model, fit))
            if self._windows:
                windows.append(self._windows.table(markers, split.effects, names))
            sds = split.remainders.std(axis=0)
            sds *= sds > 1e-6 * split.values[split.genotyped.levels].std(axis=0)
            if sds.any() and not markers.dominant:
                by_id = split.remainders_in(pedigree) if pedigree else split.remainders
                remainders |= {
                    f"part_{n}": with_gaps(v) for n, v in zip(names, by_id.T, strict=True)
                }
            for name, constant, sd in zip(
                names, split.constant.tolist(), sds.tolist(), strict=True
            ):
                kind = "dominance" if markers.dominant else "additive"
                traits[name] = {"kind": kind, "constant": constant, "non_marker_sd": sd}

        tables = {EFFECTS: pa.concat_tables(effects, promote_options="default")}
        if windows:
            tables[WINDOWS] = pa.concat_tables(windows)
        if remainders:
            tables[REMAINDERS] = pa.table(
                {"animal": (pedigree or self._genotypes).ids} | remainders
            )
        return MarkerAnswers(tables, {"markers": self._record(traits, scans, why_untested)})

    def _record(
        self, traits: dict[str, Any], scans: dict[int, Scan], why_untested: str | None
    ) -> dict[str, Any]:
        genotypes = self._genotypes
        method = "sampled" if self._config.markers.tests == "sampled" else "exact"
        count = len(genotypes.table)
        return {
            "format_version": FORMAT_VERSION,
            "count": count,
            "unnamed_columns": None if genotypes.named else genotypes.counts["markers_read"],
            "traits": traits,
            "tests": method if scans else None,
            "why_untested": why_untested,
            "threshold": FAMILY_ERROR / count if scans else None,
            "inflation": _inflation(list(traits), list(scans.values())),
        }

    def _obstacle_to_tests(self, model: Model) -> str | None:
        if any(one.form == "marker model" for one in self._genotyped.values()):
            return "a Bayesian marker model has posterior SDs, and no tests."
        if not model.gaussian and self._config.method == "gibbs":
            return (
                "after a chain, tests need Gaussian traits. Run `method: blup` with this run's "
                "`variances` for tests at the posterior mode."
            )
        if not model.gaussian and self._config.markers.tests == "sampled":
            return "sampled tests need Gaussian traits. Use `markers: {tests: exact}`."
        return None

    def _why_untested(self, model: Model, fit: Fit) -> str | None:
        if self._config.markers.tests == "none":
            return "`markers.tests` is `none`."
        if self._obstacle or self._config.markers.tests != "auto":
            return self._obstacle
        flops = sum(
            exact_flops(one, len(model.random[at].outputs)) for at, one in self._genotyped.items()
        )
        after_chain = self._config.method == "gibbs"
        if flops > MOST_FLOPS or (after_chain and model.starts[-1] > MOST_EQUATIONS):
            return "at this size they take time. Ask with `markers: {tests: exact}`, or `sampled`."
        if not (fit.solutions.inverse or after_chain):
            return "nothing was inverted. Ask with `markers: {tests: exact}`, or `sampled`."
        return None

    def _split(self, at: int, model: Model, fit: Fit) -> Split:
        genotyped, values = self._genotyped[at], fit.solutions.random[at].values
        if (given := fit.tallied.get(f"marker effects {at}")) is None:
            return Split.of(genotyped, values, back_solved(genotyped, values))
        # An index may have got its weights since the engine found these, so go by the components.
        outputs, width = model.random[at].outputs, model.random[at].width
        effects = given[:, :width] @ np.linalg.solve(outputs[:width].T, outputs.T)
        return Split.of(genotyped, values, effects)

    def _scans(
        self, model: Model, fit: Fit, optimum: object, splits: dict[int, Split]
    ) -> dict[int, Scan]:
        model = model.whitened(fit.variances.estimate(SERIAL), fit.variances.matrices)
        settings, matrices = self._config.markers, fit.variances.matrices
        if settings.tests == "sampled":
            scans = sampled_scans(model, matrices, list(splits), settings.samples)
            return dict(zip(splits, scans, strict=True))
        effects = {at: split.effects for at, split in splits.items()}
        if not fit.solutions.inverse:
            exact = BlupOptions("direct", "exact", self._config.blup.max_iterations)
            if model.gaussian:
                fit = blup(model, exact, matrices)
            elif model.first_stage:
                from genevalcli.engines.nonlinear.mode import curve_mode

                fit, optimum = curve_mode(model, exact, matrices, fit.variances.estimate(SERIAL))
            else:
                fit, optimum = posterior_mode(model, exact, matrices)
            effects = {
                at: back_solved(one, fit.solutions.random[at].values)
                for at, one in self._genotyped.items()
            }
        inverse, spread = fit.solutions.inverse, None
        assert inverse
        if isinstance(optimum, Curvature):
            spread = optimum.spread
        return {at: exact_scan(model, at, effects[at], inverse, spread) for at in splits}

    def _effect_table(
        self, at: int, names: list[str], split: Split, scan: Scan | None, model: Model, fit: Fit
    ) -> pa.Table:
        markers, unknown = split.genotyped.matrix.markers, np.full(split.effects.shape, np.nan)
        scan = scan or Scan(unknown, self._posterior_sds(at, model, fit))

        def per_copy(values: Floats2 | None) -> Floats2:
            return unknown if values is None else values * markers.scales[:, None]

        numbers = {
            "effect": per_copy(split.effects),
            "se": per_copy(scan.errors),
            "p_value": scan.p_values,
            "fixed_effect": per_copy(scan.unshrunk),
            "fixed_se": per_copy(scan.unshrunk_errors),
        }
        if (inclusion := fit.tallied.get(f"marker inclusion {at}")) is not None:
            numbers["inclusion"] = np.broadcast_to(inclusion[:, None], unknown.shape)
        labels = {name: self._genotypes.table[name] for name in LABELS}
        labels["frequency"] = pa.array(markers.means / 2)
        return pa.concat_tables(
            pa.table(
                labels
                | {"trait": pa.repeat(name, markers.count)}
                | {column: with_gaps(values[:, output]) for column, values in numbers.items()}
            )
            for output, name in enumerate(names)
        )

    def _posterior_sds(self, at: int, model: Model, fit: Fit) -> Floats2 | None:
        """From a Bayesian marker model, for the outputs that its chain measured."""
        if (variances := fit.tallied.get(f"marker variances {at}")) is None:
            return None
        measured = self._sampled_model.random[at].outputs
        same = np.isclose(model.random[at].outputs[:, None], measured, atol=0).all(axis=2)
        return np.where(same.any(axis=1), np.sqrt(variances[:, same.argmax(axis=1)]), np.nan)


def _inflation(traits: list[str], scans: list[Scan]) -> dict[str, float]:
    """The median chi-squared statistic over its expectation, by trait."""
    if not scans:
        return {}
    from scipy.special import ndtri

    columns = zip(traits, np.hstack([one.p_values for one in scans]).T, strict=True)
    known = {trait: own[own > 0] for trait, own in columns}
    return {
        trait: float(ndtri(np.median(own) / 2) / ndtri(0.25)) ** 2
        for trait, own in known.items()
        if len(own)
    }
