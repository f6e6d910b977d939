"""A nonlinear curve as it was fitted: on average, and for a few subjects."""

from genevalcli.errors import counted
from genevalcli.report.blocks import Gallery, Section, number
from genevalcli.report.plots import Axis, Marks, plot
from genevalcli.report.run import Run


def fitted_curves(run: Run) -> Section | None:
    if not (fits := run.curve_fits):
        return None
    curve, (trait,) = run.record["nonlinear_curve"], run.record["counts"]["observations"]
    axes, (low, high) = (Axis(curve["column"]), Axis(trait)), fits.spread
    everyone = [
        Marks("dots", *fits.records, "c0 faint"),
        Marks("band", fits.times, high, "c1", "95% of the curves", low),
        Marks("line", fits.times, fits.mean, "c1", "Their mean"),
    ]
    dots, records = len(fits.records[0]), run.record["counts"]["records_used"]
    note = f"The dots are {dots:,} of {records:,} records." * (dots < records)
    course = f"The mean curve runs from {number(fits.mean[0])} to {number(fits.mean[-1])}."
    some = []
    for at, one in enumerate(fits.subjects):
        some.append(Marks("line", fits.times, one.values, f"c{at}", one.subject))
        some.append(Marks("dots", *one.records, f"c{at} large"))
    figures = [
        plot("All subjects", *axes, everyone, course, note=note),
        plot("From high to low", *axes, some, "Some subjects' curves and records."),
    ]
    text = (
        f"`{curve['formula']}` was fitted to each of {counted(curve['subjects'], 'subject')}. "
        "Records are shown less any fixed effects on them. individual_curves.csv has every curve."
    )
    return Section("Fitted curves", [text, Gallery(figures)])
