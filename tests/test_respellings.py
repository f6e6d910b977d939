"""The sample files, as people and programs save them, give the clean files' results."""

import csv
import gzip
import io
import re
from itertools import cycle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from flock import CONFIG, PEDIGREE, RECORDS, assert_same, changed, evaluate, frame, workbook
from panels import frame_of, random_counts


def lines(text, change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


def saved(text, **options):
    return frame(text).to_csv(**{"index": False} | options)


def typed(text):
    return pd.read_csv(io.StringIO(text))


def from_r(text, sep):
    table = typed(text).rename(lambda row: str(row + 1))
    return table.to_csv(sep=sep, quoting=csv.QUOTE_NONNUMERIC, index_label=False)


def in_the_middle(text, insert):
    rows = text.splitlines(keepends=True)
    return "".join([*rows[:9], insert, *rows[9:]])


def header_of(text):
    return text.partition("\n")[0] + "\n"


ANY_TEXT = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "doubled cr": lambda text: text.replace("\n", "\r\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 5),
    "no last newline": str.rstrip,
    "blank lines at the end": lambda text: text + "\n\n\n",
    "blank lines at the start": lambda text: "\n\n" + text,
    "blank lines between": lambda text: text.replace("\n", "\n\n"),
    "dos end of file": lambda text: text + "\x1a",
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "comment above": lambda text: "# Flock of Bjørg, spring\n" + text,
}
ANY_TABLE = ANY_TEXT | {
    "semicolons": lambda text: saved(text, sep=";"),
    "tabs": lambda text: saved(text, sep="\t"),
    "bars": lambda text: saved(text, sep="|"),
    "spaces": lambda text: saved(text.replace(",,\n", ",NA,NA\n"), sep=" "),
    "aligned": lambda text: re.sub(
        ",", "    ", re.sub("Nord Vest", '"Nord Vest"', text.replace(",,\n", ",.,.\n"))
    ),
    "space after commas": lambda text: text.replace(",", ", "),
    "spaces around commas": lambda text: text.replace(",", " , "),
    "no-break spaces": lambda text: text.replace(",", "\u00a0,"),
    "zero-width spaces": lambda text: text.replace(",", "\u200b,"),
    "all quoted": lambda text: saved(text, quoting=csv.QUOTE_ALL),
    "quoted and padded": lambda text: saved(text, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "excel unicode text": lambda text: saved(text, sep="\t", lineterminator="\r\n").encode(
        "utf-16"
    ),
    "excel text formulas": lambda text: re.sub(r"A\d+", r'="\g<0>"', text),
    "sep line": lambda text: "sep=;\n" + saved(text, sep=";"),
    "title": lambda text: "Lambing, spring\nExported on Monday\n\n" + text,
    "title with separators": lambda text: "Lambing" + re.sub("[^,\n]", "", header_of(text)) + text,
    "empty rows": lambda text: in_the_middle(text, re.sub("[^,\n]", "", header_of(text)) * 2),
    "row of spaces": lambda text: in_the_middle(text, "   \n"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "trailing separators on rows": lambda text: lines(text, lambda n, line: line + "," * (n > 0)),
    "trailing separator on header": lambda text: text.replace("\n", ",\n", 1),
    "empty first column": lambda text: lines(text, lambda _, line: "," + line),
    "upper-case header": lambda text: header_of(text).upper() + text.partition("\n")[2],
    "title-case header": lambda text: header_of(text).title() + text.partition("\n")[2],
    "joined files": lambda text: in_the_middle(text, header_of(text)),
    "joined files with boms": lambda text: (
        "\ufeff" + in_the_middle(text, "\ufeff" + header_of(text))
    ),
    "joined with another case": lambda text: in_the_middle(text, header_of(text).upper()),
    "pandas index": lambda text: saved(text, index=True),
    "write.table": lambda text: from_r(text, " "),
    "write.table with tabs": lambda text: from_r(text, "\t"),
    "write.table with commas": lambda text: from_r(text, ","),
    "columns reversed": lambda text: frame(text).iloc[:, ::-1].to_csv(index=False),
    "rows reversed": lambda text: frame(text)[::-1].to_csv(index=False),
    "notes with commas": lambda text: frame(text).assign(note='thin, "late"').to_csv(index=False),
    "notes with line breaks": lambda text: frame(text).assign(note="a\nb").to_csv(index=False),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: b"".join(
        gzip.compress(part.encode()) for part in (text[:99], text[99:])
    ),
    "parquet of text": lambda text: frame(text).to_parquet(),
    "parquet of numbers": lambda text: typed(text).to_parquet(),
    "parquet of categories": lambda text: typed(text).astype({"animal": "category"}).to_parquet(),
    "parquet with an index": lambda text: typed(text).set_index("animal").to_parquet(),
    "xlsx of text": lambda text: workbook(frame(text)),
    "xlsx of numbers": lambda text: workbook(typed(text)),
    "xlsx with a margin": lambda text: workbook(typed(text), startrow=3, startcol=2),
}


def unknown_as(code):
    return lambda text: re.sub(r"(?<=,)0(?=,)", code, text)


def born_as(form):
    return lambda text: changed(text, "year", form.format)


def weights(change):
    return lambda text: changed(text, "weight", change)


DATES = (
    "{}.0", "{}-03-24", "{}/3/24", "{}0324", "24/03/{}", "3/24/{}", "24.03.{}", "24-Mar-{}",
    "24MAR{}", "March 24, {}", "24th March {}", "{}-03", "{}-03-24 00:00:00",
    "{}-03-24T06:30:00Z", "3/24/{} 6:30 AM",
)  # fmt: skip
PEDIGREES = ANY_TABLE | {
    **{f"unknown as '{code}'": unknown_as(code) for code in ("", "NA", ".", "*", '"0"')},
    **{f"born as {form}": born_as(form) for form in DATES},
    "other names": lambda text: text.replace("animal,sire,dam", "ID,Father,Mother"),
    "longer names": lambda text: text.replace("animal,sire,dam", "Animal ID,Sire_ID,dam.id"),
    "names in Norwegian": lambda text: text.replace("animal,sire,dam", "dyr,far,mor"),
    "title above other names": lambda text: (
        "Flock, 2017\n" + text.replace("animal,sire,dam", "dyr,far,mor")
    ),
    "founders without rows": lambda text: re.sub(r"(?m)^.*,0,0,2015\n", "", text),
    "rows twice": lambda text: text + text.partition("\n")[2],
    "dates in xlsx": lambda text: workbook(
        typed(text).assign(year=lambda t: pd.to_datetime(t.year.astype(str), format="%Y"))
    ),
    "dates in parquet": lambda text: (
        typed(text)
        .assign(year=lambda t: pd.to_datetime(t.year.astype(str), format="%Y"))
        .to_parquet()
    ),
}
RECORD_FILES = ANY_TABLE | {
    "decimal commas": lambda text: saved(text, sep=";").replace(".", ","),
    "decimal commas with tabs": lambda text: saved(text, sep="\t").replace(".", ","),
    "decimal commas with spaces": lambda text: ANY_TABLE["spaces"](text).replace(".", ","),
    "quoted decimal commas": weights(lambda cell: cell.replace(".", ",")),
    "trailing zeros": weights(lambda cell: f"{float(cell):.4f}"),
    "leading zeros": weights(lambda cell: "00" + cell),
    "plus signs": weights(lambda cell: "+" + cell),
    "exponents": weights(lambda cell: f"{float(cell):.5E}"),
    "whole numbers as floats": lambda text: changed(text, "age", "{}.0".format),
    "parquet of 32 bits": lambda text: typed(text).astype({"weight": "float32"}).to_parquet(),
    "faults in unused columns": lambda text: changed(text, "fat", {2: "#DIV/0!", 3: "-999"}),
}
CONFIGS = ANY_TEXT | {
    "document marks": lambda text: "---\n" + text + "...\n",
    "wide indent": lambda text: text.replace("  ", "    "),
    "no-break indent": lambda text: text.replace("  ", "\u00a0\u00a0"),
    "no-break after colons": lambda text: text.replace(": ", ":\u00a0"),
    "quoted values": lambda text: re.sub(r"\w+\.csv|blup", r'"\g<0>"', text),
    "curly quotes": lambda text: re.sub(r"\w+\.csv|blup|herd", r"“\g<0>”", text),
    "block lists": lambda text: text.replace(" [herd, sex]", "\n  - herd\n  - sex"),
    "bare items": lambda text: text.replace("[weight]", "weight").replace("[age]", "age"),
    "short form": lambda text: text.replace("data:\n  file:", "data:"),
    "long form": lambda text: text.replace("[age]", "[{column: age}]"),
    "capitals": lambda text: text.replace("blup", "BLUP").replace("false", "No"),
    "dot slash": lambda text: text.replace("file: ", "file: ./"),
    "exponent": lambda text: text.replace("14", "1.4e1"),
    "matrix of one": lambda text: text.replace("14", "[[14]]"),
    "comments at line ends": lambda text: text.replace("\n", "  # note: see [1]\n"),
}


@pytest.mark.parametrize("name", PEDIGREES)
def test_pedigree(tmp_path, clean_flock, name):
    assert_same(evaluate(tmp_path, pedigree=PEDIGREES[name](PEDIGREE)), clean_flock)


@pytest.mark.parametrize("name", RECORD_FILES)
def test_records(tmp_path, clean_flock, name):
    results = evaluate(tmp_path, records=RECORD_FILES[name](RECORDS))
    assert_same(results, clean_flock)
    assert results.run["counts"]["records_read"] == len(frame(RECORDS))


@pytest.mark.parametrize("name", CONFIGS)
def test_config(tmp_path, clean_flock, name):
    assert_same(evaluate(tmp_path, config=CONFIGS[name](CONFIG)), clean_flock)


@pytest.mark.parametrize("unknown", ["0", ""])
@pytest.mark.parametrize("title", ["", "Flock book\n"])
def test_a_pedigree_without_a_header_keeps_its_first_rows(tmp_path, clean_flock, unknown, title):
    table = frame(PEDIGREE).iloc[:, :3].replace("0", unknown)
    pedigree = title + table.to_csv(index=False, header=False)
    results = evaluate(tmp_path, "pedigree.born=", pedigree=pedigree)
    assert_same(results, clean_flock)
    assert results.run["counts"]["parents_without_a_row"] == 0


@pytest.mark.parametrize("column", ["year", "Year"])
def test_groups_follow_the_year_of_a_date(tmp_path, column):
    pedigree = changed(PEDIGREE, "dam", {-1: "0", -2: "0"})
    groups = f"pedigree.groups={{by: {column}, random: true}}"
    days = cycle(range(13, 29))
    dated = changed(pedigree, "year", lambda year: f"{next(days)}/03/{year}")
    by_date = evaluate(tmp_path, groups, pedigree=dated)
    assert_same(by_date, evaluate(tmp_path, groups, pedigree=pedigree))


def test_a_sheet_of_notes_is_passed_over(tmp_path, clean_flock):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        pd.DataFrame({"Read me": ["Weights are in kg"]}).to_excel(writer, sheet_name="Notes")
        typed(RECORDS).to_excel(writer, sheet_name="Weights", index=False)
    assert_same(evaluate(tmp_path, records=file.getvalue()), clean_flock)


def test_sheets_are_chosen_by_name(tmp_path, clean_flock):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        typed(PEDIGREE).to_excel(writer, sheet_name="Pedigree", index=False)
        typed(RECORDS).to_excel(writer, sheet_name="Weights", index=False)
    files = dict.fromkeys(("pedigree", "records"), file.getvalue())
    results = evaluate(tmp_path, "pedigree.sheet=pedigree", "data.sheet=Weights", **files)
    assert_same(results, clean_flock)
    with pytest.raises(ValueError, match=r"several sheets: Pedigree, Weights. Say which"):
        evaluate(tmp_path, "data.sheet=Weights", **files)
    with pytest.raises(ValueError, match=r"no sheet 'Weight'. Did you mean 'Weights'"):
        evaluate(tmp_path, "data.sheet=Weight", **files)


def test_every_path_leaves_a_linked_folder_as_the_system_does(tmp_path):
    real, link = tmp_path / "disk/run", tmp_path / "run"
    real.mkdir(parents=True)
    link.symlink_to(real)
    ids = list(frame(PEDIGREE).animal)
    for seed, folder in enumerate([tmp_path, real.parent]):
        calls = frame_of(random_counts(len(ids), 50, seed=seed), ids)
        calls.to_csv(folder / "calls.csv", index=False)
    settings = "genotypes=../calls.csv", "model.random.animal.relationship=single-step"
    assert_same(evaluate(link, *settings), evaluate(real, *settings))


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_nan_in_parquet_is_missing(tmp_path, kind):
    records = changed(RECORDS, "age", {3: "NA"})
    table = typed(records)
    ages = pa.array(np.array(table.pop("age"), kind))
    assert not ages.null_count
    pyarrow.parquet.write_table(pa.table(table).append_column("age", ages), file := io.BytesIO())
    assert_same(evaluate(tmp_path, records=file.getvalue()), evaluate(tmp_path, records=records))
