"""A small part of the sample data as text to respell, and a way to evaluate any spelling of it."""

import io
from pathlib import Path

import pandas as pd
from conftest import ROOT

import genevalcli

CONFIG = """\
pedigree:
  file: pedigree.csv
  born: year
data:
  file: records.csv
model:
  traits: [weight]
  fixed: [herd, sex]
  covariates: [age]
  random:
    animal: {relationship: pedigree, variance: 6}
  residual: {variance: 14}
method: blup
report: false
"""


def _subset() -> tuple[str, str]:
    """Twelve lambs of the third year, and all their ancestors."""
    pedigree, records = (
        pd.read_csv(ROOT / f"sample_data/{name}.csv", dtype=str, keep_default_na=False)
        for name in ("pedigree", "records")
    )
    kept = set(pedigree.animal[pedigree.year == "2017"][:12])
    for animal, sire, dam in pedigree[["animal", "sire", "dam"]].to_numpy()[::-1]:
        if animal in kept:
            kept |= {sire, dam}
    records["herd"] = ["Ås", "Nord Vest", "H3"] * (len(records) // 3)
    return tuple(one[one.animal.isin(kept)].to_csv(index=False) for one in (pedigree, records))


PEDIGREE, RECORDS = _subset()


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def changed(text, column, change):
    """The table with a function applied to one column, or with values put in some of its rows."""
    table = frame(text)
    if callable(change):
        table[column] = table[column].map(change)
    else:
        for row, value in change.items():
            table.loc[row % len(table), column] = value
    return table.to_csv(index=False)


def write(folder: Path, pedigree=PEDIGREE, records=RECORDS, config=CONFIG):
    files = {"pedigree.csv": pedigree, "records.csv": records, "config.yaml": config}
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "config.yaml"


def evaluate(folder: Path, *settings, **files):
    return genevalcli.run(write(folder, **files), overrides=settings, threads=1)


def breeding_values(results):
    columns = ["sire", "dam", "inbreeding", "ebv_weight", "se_weight"]
    return results.breeding_values.set_index("animal").sort_index()[columns].fillna("")


def assert_same(results, expected):
    found, wanted = breeding_values(results), breeding_values(expected)
    pd.testing.assert_frame_equal(found, wanted, rtol=0, atol=1e-9)
    assert list(results.fixed_effects.level.dropna()) == list(expected.fixed_effects.level.dropna())


def workbook(table, **options):
    table.to_excel(file := io.BytesIO(), index=False, **options)
    return file.getvalue()
