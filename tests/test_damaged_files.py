"""Damaged and outsize files give a refusal that names the cause, or the right answer."""

import csv
import gzip
import io
import random
import re
import time

import numpy as np
import pandas as pd
import pytest
from flock import CONFIG, PEDIGREE, RECORDS, assert_same, changed, evaluate, frame, workbook, write

from genevalcli import InputError
from genevalcli.config.loading import load_config
from genevalcli.config.sources import RecordSource
from genevalcli.model.records import read_records

JUNK = [*",;\"\t \n\r\0|#.-:[]{}&*!%'\\é0", "\ufeff", "NA", "1e999", '""', "<<: ", "- "]


def damage(content, generator):
    content = content.encode() if isinstance(content, str) else content
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(content) + 1)
        span = generator.choice([0, 0, 1, 1, 5, 40])
        insert = generator.choice(
            [generator.choice(JUNK).encode()] * 4
            + [b"", generator.randbytes(2), content[at : at + 30]]
        )
        content = content[:at] + insert + content[at + span :]
    return content


def read(folder, content, expected, **settings):
    (folder / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return RecordSource(file="table", **settings).read(folder, "data", expected)


@pytest.mark.parametrize("name", ["pedigree", "records", "config"])
def test_random_damage_is_refused_or_read(tmp_path, name):
    clean, refused = {"pedigree": PEDIGREE, "records": RECORDS, "config": CONFIG}[name], 0
    for seed in range(100):
        path = write(tmp_path, **{name: damage(clean, random.Random(seed))})
        try:
            loaded = load_config(path)
            with loaded.with_lines():
                read_records(loaded.config, loaded.folder)
        except InputError as error:
            assert str(tmp_path) in str(error), seed
            refused += 1
    assert 20 < refused < 100


def test_damage_to_some_lines_never_changes_or_loses_the_others(tmp_path):
    clean, accepted = frame(RECORDS).set_index("animal"), 0
    header, _, body = RECORDS.partition("\n")
    for seed in range(400):
        content = f"{header}\n".encode() + damage(body, random.Random(seed))
        try:
            table = read(tmp_path, content, ["animal", "weight"])
            found = list(
                zip(table.text("animal").to_pylist(), table.numbers("weight"), strict=True)
            )
        except InputError:
            continue
        accepted += 1
        for line in set(content.split(b"\n")) & set(body.encode().splitlines()):
            animal = line.split(b",")[0].decode()
            assert (animal, float(clean.weight[animal])) in found, seed
    assert accepted > 40


@pytest.mark.parametrize("seed", range(20))
def test_any_labels_and_numbers_come_back_from_any_dialect(tmp_path, seed):
    generator = random.Random(seed)
    labels = ["a" + "".join(generator.choices('b7é ,;"|\t', k=4)) + "z" for _ in range(20)]
    values = [round(generator.gauss(0, 1000), 2) for _ in labels]
    delimiter = generator.choice(",;\t")
    mark = generator.choice(".,")
    writer = csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=generator.choice(["\n", "\r\n"])
    )
    writer.writerow(["tag", "y"])
    writer.writerows(zip(labels, (str(one).replace(".", mark) for one in values), strict=True))
    content = text.getvalue().encode(generator.choice(["utf-8", "utf-16", "cp1252"]))
    table = read(tmp_path, content, ["tag", "y"])
    assert (table.text("tag").to_pylist(), list(table.numbers("y"))) == (labels, values)


def test_utf8_with_many_accents_is_not_taken_for_a_code_page(tmp_path):
    table = read(tmp_path, RECORDS.replace("Nord Vest", "Raë Fögé-Moçbömö"), ["herd", "sex"])
    assert set(table.text("herd").to_pylist()) == {"Ås", "H3", "Raë Fögé-Moçbömö"}


@pytest.mark.parametrize(
    "pack",
    [lambda text: gzip.compress(text.encode()), lambda text: workbook(frame(text))],
    ids=["gzip", "xlsx"],
)
def test_damage_to_a_checksummed_file_is_refused_or_harmless(tmp_path, clean_flock, pack):
    packed, refused = pack(RECORDS), 0
    for seed in range(25):
        try:
            assert_same(
                evaluate(tmp_path, records=damage(packed, random.Random(seed))), clean_flock
            )
        except InputError:
            refused += 1
    assert refused > 15


def test_a_parquet_file_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read(tmp_path, frame(RECORDS).to_parquet()[:-20], ["weight"])


MANY = "id,y\n" + "".join(f"a{row},1\n" for row in range(100))
REFUSALS = {
    "line 102: longer than the limit of 1,000,000": lambda: MANY + "a," + "1" * 1_000_001,
    "line 102: a NUL byte": lambda: MANY + "a,\0\n",
    "line 102: a quote opens here": lambda: MANY + 'a,"1\nb,2\n',
    "over 20,000 columns": lambda: "id,y" + ",x" * 20_000 + "\n" + "1," * 20_001 + "1",
    "unpacks to over the limit": lambda: gzip.compress(bytes(1_000_000)) * 1000,
    "line 3: 4 values for 2 columns": lambda: "id,y,\na,1,\nb,12,5,\n",
    "header has 2 names, but the rows have 3": lambda: "id,y\n1,12,5\n2,13,25\n",
    "an old or password-protected Excel file": lambda: b"\xd0\xcf\x11\xe0" + bytes(99),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_are_quick_and_name_the_cause(tmp_path, message):
    content, start = REFUSALS[message](), time.process_time()
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, ["id", "y"])
    assert time.process_time() - start < 3


def test_an_outsize_config_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(InputError, match="100,000 values"):
        load_config(write(tmp_path, config="a: [" + "1," * 400_000 + "]"))


def test_columns_name_unquoted_row_names_but_cannot_contradict_a_header(tmp_path):
    table = read(tmp_path, "id y\n1 a 5\n2 b 6\n", ["id", "y"], columns=["row", "id", "y"])
    assert (table.text("id").to_pylist(), list(table.numbers("y"))) == (["a", "b"], [5, 6])
    with pytest.raises(InputError, match="another order than `columns`"):
        read(tmp_path, "x,y\n1,2\n", ["x", "y"], columns=["y", "x"])


def years(folder, cells, **settings):
    text = pd.DataFrame({"id": "a", "born": cells}).to_csv(index=False)
    return read(folder, text, ["id", "born"], **settings).years("born")


@pytest.mark.parametrize(
    ("cells", "order", "expected"),
    [
        (["2015", "", "0", "2016.5"], None, [2015, np.nan, np.nan, 2016.5]),
        (["0", "1", "12"], None, [0, 1, 12]),
        (["2016-03-01", "1 Mar 2016", "01-Mar-16", "20160301"], None, [2016 + 60 / 366] * 4),
        (["01/02/2015", "13/01/2015"], None, [2015 + 31 / 365, 2015 + 12 / 365]),
        (["01/02/2015", "01/13/2015"], None, [2015 + 1 / 365, 2015 + 12 / 365]),
        (["01/02/2015"], "day-first", [2015 + 31 / 365]),
        (["01/02/2015"], "month-first", [2015 + 1 / 365]),
        (["15/02/01"], "year-first", [2015 + 31 / 365]),
        (["13.01.99", "01.01.15"], None, [1999 + 12 / 365, 2015]),
    ],
)
def test_dates_become_decimal_years(tmp_path, cells, order, expected):
    np.testing.assert_allclose(years(tmp_path, cells, dates=order), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2015", "01/02/2015"], "line 3, column 'born': '01/02/2015' can be read as two"),
        (["15/02/01"], "can be read as two dates"),
        (["13/01/2015", "14/01/2015", "01/13/2015"], "line 4, .*'01/13/2015' is not a year"),
        (["2015", "2015-02-30"], "line 3, .*'2015-02-30' is not a year"),
        (["2015", "42087"], "line 3, .*'42087' is not a year"),
        (["2015", "15"], "line 3, .*'15' is not a year"),
    ],
)
def test_doubtful_dates_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        years(tmp_path, cells)


def test_faults_past_a_screenful_go_to_a_file_outside_the_results(geneval, tmp_path, monkeypatch):
    evaluate(tmp_path)
    before = {path: path.read_bytes() for path in (tmp_path / "results").iterdir()}
    write(
        tmp_path, records=changed(changed(RECORDS, "weight", "{} kg".format), "age", "{} d".format)
    )
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = geneval("run", "config.yaml")
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) <= 25
    listed = (tmp_path / re.search(r"full list is in (.*)\.$", done.stderr)[1]).read_text()
    assert listed.count("is not a number") == 2 * len(frame(RECORDS))
    assert {path: path.read_bytes() for path in (tmp_path / "results").iterdir()} == before
