"""Whether the records behave as the model assumes."""

from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from genevalcli.errors import counted, listing
from genevalcli.report.blocks import Block, Figure, Gallery, Section, Table, fixed, number
from genevalcli.report.plots import Axis, Marks, guide, plot
from genevalcli.report.residuals import (
    FAR,
    FEWEST_RECORDS,
    STANDARD_NORMAL,
    WILD,
    BinnedCheck,
    NormalCheck,
)
from genevalcli.report.run import Run

MOST_LISTED, MOST_CHECKS = 10, 40
NORMAL = (
    "Residuals are in units of their own SD. The dots should follow the diagonal, and spread "
    "evenly whatever the expected value. Records alone in a fixed class are left out."
)
CURVED = (
    " Here they are set against time, with each one's pull on its own curve allowed for. A wave in "
    "their mean says that the curve has the wrong shape, and a funnel calls for `residual.sd`."
)
HEAVY = " This model has Student-t residuals, so tails that leave the diagonal are as it expects."
BINNED = (
    "For categories (scored 0, 1, 2 and so on) and counts, records are grouped by what their fixed "
    "effects predict. Nearly all the groups' means should lie in the band."
)


def residual_checks(run: Run) -> Section | None:
    if run.residuals is None:
        return None
    normal = [one for one in run.residuals if isinstance(one, NormalCheck)]
    binned = [one for one in run.residuals if isinstance(one, BinnedCheck)]
    heavy = run.record["config"]["model"]["residual"]["distribution"] != "normal"
    blocks: list[Block] = []
    if normal:
        figures = [draw(one) for one in normal for draw in (_quantiles, _spread)]
        blocks += [
            NORMAL + CURVED * bool(run.curve_fits) + HEAVY * heavy,
            Gallery(figures, paired=True),
            _shapes(normal),
            *_largest(normal),
        ]
    if binned:
        blocks += [BINNED, Gallery([_binned(one) for one in binned])]
    checked = {one.trait for one in run.residuals}
    if rest := [one for one in run.record["counts"]["observations"] if one not in checked]:
        blocks.append(
            f"There are no residuals for {listing(rest)}: they need a trait that is not censored, "
            f"with {FEWEST_RECORDS} records or more that the model does not fit exactly."
        )
    blocks += _predictive(run)
    attention = []
    if not heavy and (wild := [one for one in normal if one.wild]):
        attention.append(
            f"{counted(sum(one.wild for one in wild), 'residual')} of over {WILD} SDs, in "
            f"{listing([one.trait for one in wild])}. Look for slips in the records that are "
            "listed under Residuals."
        )
    return Section("Residuals", blocks, attention)


def _quantiles(check: NormalCheck) -> Figure:
    normal, own = check.quantiles
    marks = [Marks("line", normal[[0, -1]], normal[[0, -1]], "guide"), Marks("dots", normal, own)]
    axes = Axis("Normal quantile"), Axis("Residual, in order of size")
    description = f"Residuals run from {fixed(own[0], 1)} to {fixed(own[-1], 1)} SDs."
    return plot(check.trait, *axes, marks, description)


def _spread(check: NormalCheck) -> Figure:
    bins, dots = check.bins, len(check.sample[0])
    marks = [guide(0), Marks("dots", *check.sample, "c0 faint")]
    if len(bins.sizes) > 1:
        marks += [
            Marks("line", bins.expected, bins.means + side * bins.sds, style, label)
            for side, style, label in (
                (0, "c1", "Mean"),
                (2, "c1 thin", "±2 SD"),
                (-2, "c1 thin", ""),
            )
        ]
    note = f"The dots are {dots:,} of {check.records:,} records." * (dots < check.records)
    axes = Axis(check.against), Axis("Residual")
    return plot(check.trait, *axes, marks, "Residuals against expected values.", note=note)


def _binned(check: BinnedCheck) -> Figure:
    bins = check.bins
    reach, x = 1.96 * bins.sds / np.sqrt(bins.sizes), bins.expected
    band = Marks("band", x, reach, "c0", "95% by chance", -reach)
    if len(x) == 1:
        band = Marks("band", x + np.array([-1, 1]), reach.repeat(2), "c0", band.label, -reach[0])
    outside = int((np.abs(bins.means) > reach).sum())
    note = f"Outside the band: {outside} of {counted(len(x), 'group')}."
    axes = Axis("Fixed effects, on the latent scale"), Axis("Mean of observed less fitted")
    marks = [guide(0), band, Marks("dots", x, bins.means, "c0 large")]
    return plot(check.trait, *axes, marks, note, note=note)


def _shapes(checks: list[NormalCheck]) -> Table:
    header = ["Trait", "Records", "Skewness", "Excess kurtosis", f"Over {FAR} SDs", "By chance"]
    rows = [
        (
            one.trait,
            f"{one.records:,}",
            *map(fixed, (one.skewness, one.kurtosis)),
            f"{one.far:,}",
            fixed(2 * STANDARD_NORMAL.cdf(-FAR) * one.records, 1),
        )
        for one in checks
    ]
    note = "Normal residuals have a skewness and an excess kurtosis near 0."
    return Table("Shape of the residuals", header, rows, 1, note, ["Records", "By chance"])


def _largest(checks: list[NormalCheck]) -> Iterator[Table]:
    far = [(one.trait, *own) for one in checks for own in one.largest if abs(own[2]) > FAR]
    far.sort(key=lambda one: -abs(one[3]))
    rows = [
        (PurePath(where).name, trait, f"{value:.10g}", fixed(score, 1))
        for trait, where, value, score in far[:MOST_LISTED]
    ]
    if rows:
        header = ["Record", "Trait", "Observed", "Residual in SDs"]
        yield Table("Records furthest from their fit", header, rows, 2)


def _predictive(run: Run) -> Iterator[Table]:
    checks = sorted(run.rows("predictive_checks"), key=lambda row: -abs(row["p_value"] - 0.5))
    rows = [
        (
            row["trait"],
            row["statistic"],
            number(row["observed"]),
            number(row["replicated"]),
            fixed(row["p_value"], 3),
        )
        for row in checks[:MOST_CHECKS]
    ]
    if rows:
        header = ["Trait", "Statistic", "Observed", "Replicated", "P"]
        note = "A P near 0 or 1 marks a feature of the records that the model does not reproduce."
        yield Table("Posterior predictive checks", header, rows, 2, note)
