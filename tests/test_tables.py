"""Files as people save them give the clean file's result, or a message that names the cause."""

import re

import numpy as np
import pyarrow as pa
import pytest

import genevalcli
from genevalcli import InputError
from genevalcli.io.hashing import encode_ids
from genevalcli.io.labels import encode

CLEAN = "cow,herd,milk\nBjørg,Ås,1234.5\nLiv,Ås,0\nÆsa,Nord Vest,-7.25\nIda,Nord Vest,NA\n"
SPACED = re.sub(r"Nord Vest", '"Nord Vest"', CLEAN)


@pytest.fixture
def read(tmp_path):
    def run(content, **settings):
        path = tmp_path / "records.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        model = {
            "traits": "milk",
            "random": {"cow": {"variance": 1}, "herd": {"variance": 1}},
            "residual": {"variance": 1},
        }
        results = genevalcli.run(
            {"data": {"file": path, **settings}, "model": model, "method": "blup"}
        )
        return results.random_effects

    return run


VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "european thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "aligned": SPACED.replace(",", "   "),
    "padded": SPACED.replace(",", " , ").replace('" ,', '",'),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "title": "Milk recording, spring\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nLiv", "\n\n,,\n  \nLiv") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "some trailing separators": CLEAN.replace("0\n", "0,,\n"),
    "upper-case header": CLEAN.replace("cow,herd,milk", "COW,Herd, Milk"),
    "two files joined": CLEAN.replace("\nLiv", "\ncow,herd,milk\nLiv"),
    "row names": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "notation": CLEAN.replace("1234.5", "+1.2345E3").replace("-7", "−7"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_respellings_change_nothing(read, name):
    clean = read(CLEAN)
    assert list(clean.level) == ["Bjørg", "Liv", "Æsa", "Nord Vest", "Ås"]
    assert read(VARIANTS[name]).equals(clean)


def test_columns_name_a_file_without_a_header(read):
    columns = ["cow", "herd", "milk"]
    assert read(CLEAN.partition("\n")[2], columns=columns).equals(read(CLEAN))
    assert read(CLEAN, columns=columns).equals(read(CLEAN))


def test_zero_is_a_value_unless_the_config_says_otherwise(read):
    assert "Liv" in list(read(CLEAN).level)
    assert "Liv" not in list(read(CLEAN.replace(",0\n", ",0.0\n"), missing=[0, "NA"]).level)


def test_an_ambiguous_number_needs_the_decimal_mark(read):
    content = CLEAN.replace("1234.5", '"1,234"').replace("-7.25", "7")
    with pytest.raises(
        InputError, match=r"line 2, column 'milk': '1,234' could have a decimal mark"
    ):
        read(content)
    assert read(content, decimal=".").equals(read(content.replace('"1,234"', "1234")))
    assert read(content, decimal=",").equals(read(content.replace('"1,234"', "1.234")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("\nLiv", "\n\n\nLiv").replace("-7.25", "7 kg"),
            "line 6, column 'milk': '7 kg' is not a number",
        ),
        (CLEAN.replace("Liv,", '"L\niv",').replace("-7.25", "inf"), "line 5, column 'milk': 'inf'"),
        (CLEAN.replace("1234.5", "1234,5"), "line 2: 4 values for 3 columns"),
        (CLEAN.replace("Liv,Ås,0", "Liv,0"), "line 3: 2 values for 3 columns"),
        (CLEAN.replace("Liv", '"Liv'), "line 3: a quote opens here"),
        (
            CLEAN.replace("cow,herd,milk", "cow,herd,milk,milk").replace("5\n", "5,1\n"),
            "two columns called 'milk'",
        ),
        (CLEAN.partition("\n")[2], "If it has no header, add `columns`"),
        ("cow,herd,milk\n", "has no rows"),
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x08\x00\xff", "cannot be read as an xlsx workbook"),
    ],
)
def test_faults_give_the_line_and_the_value(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("first", [0, 5, 3000])
def test_ids_are_coded_as_arrow_codes_them(first):
    generator = np.random.default_rng(first)
    names = np.array([None, "", *(f"é{'x' * (one % 23)}{one}" for one in range(2000))])
    columns = [
        pa.array(generator.choice(names, size + 2), pa.string())[2:] for size in (first, 4000, 900)
    ]
    codes, ids = encode_ids(columns)
    expected, labels = encode(pa.concat_arrays(columns))
    assert np.array_equal(codes, expected) and ids.equals(labels)
