"""Faults in IDs, missing values and pedigrees that end in plausible numbers elsewhere."""

import io
import re

import numpy as np
import openpyxl
import pytest
from dense import tabular_relationship
from flock import PEDIGREE, RECORDS, assert_same, breeding_values, changed, evaluate, frame
from numpy.testing import assert_allclose

from genevalcli import InputError
from genevalcli.model.screening import sentinels

ROWS = len(frame(RECORDS))
LAST = frame(PEDIGREE).iloc[-1]


def renamed(text, rename):
    return re.sub(r"\bA(\d+)", lambda match: rename(int(match[1])), text)


def without(text, *rows):
    return frame(text).drop(list(rows)).to_csv(index=False)


def assert_right(results, pedigree=PEDIGREE, records=RECORDS):
    """Compare with BLUP from V, by the textbook."""
    animals, table = frame(pedigree), frame(records)
    place = {"0": -1} | {animal: row for row, animal in enumerate(animals.animal)}
    a = tabular_relationship(*(animals[one].map(place).to_numpy() for one in ("sire", "dam")))
    z = np.eye(len(a))[table.animal.map(place)]
    classes = [table[name] == level for name in ("herd", "sex") for level in set(table[name])]
    x = np.column_stack([*classes[1:], table.age.astype(float) - 150])
    v = np.linalg.inv(6 * z @ a @ z.T + 14 * np.eye(len(z)))
    p = v - v @ x @ np.linalg.solve(x.T @ v @ x, x.T @ v)
    found = breeding_values(results).loc[animals.animal]
    assert_allclose(found.ebv_weight, 6 * a @ z.T @ p @ table.weight.astype(float), atol=1e-8)
    assert_allclose(found.inbreeding, np.diag(a) - 1, atol=1e-12)


def test_the_clean_flock_is_right(clean_flock):
    assert_right(clean_flock)


def test_a_real_zero_is_a_value(tmp_path):
    records = changed(RECORDS, "weight", {0: "0", 1: "0.0", 2: ""})
    results = evaluate(tmp_path, records=records)
    assert_right(results, records=without(records, 2))
    assert results.run["counts"]["observations"] == {"weight": ROWS - 1}


@pytest.mark.parametrize(
    "rename",
    [
        lambda n: str(5000 - n), "{:07d}".format, "98200012345678{:05d}".format, "Æ {}/b".format,
        "{}E5".format, "=A{}".format, "牛{}".format, "12-3-{}".format, "{}.10".format,
    ],
)  # fmt: skip
def test_renaming_all_animals_changes_no_estimate(tmp_path, rename):
    pedigree, records = renamed(PEDIGREE, rename), renamed(RECORDS, rename)
    assert_right(evaluate(tmp_path, pedigree=pedigree, records=records), pedigree, records)


@pytest.mark.parametrize(
    ("whole", "damaged", "message"),
    [
        ("{:06d}", "{}", "has no pedigree row, but looks like '000"),
        ("{}", "{}.0", r"\.0' has no pedigree row, but looks like"),
        ("{}", "X{}", "'X.* has no pedigree row, but looks like"),
        ("{}-7", "X{}.7", "'X.* has no pedigree row, but looks like"),
        ("Bjørg{}", "BjÃ¸rg{}", "'BjÃ¸rg.* looks like 'Bjørg"),
        ("Bjørg{}", "Bj?rg{}", r"'Bj\?rg.* looks like 'Bjørg"),
        ("Åse{}", "A\u030ase{}", "looks like 'Åse"),
        ("Bjørg{}", "Bj\ufffdrg{}", "has lost a letter"),
        ("{}00000", "1e+05", r"'1e\+05' is in the scientific notation"),
        ("12345678901{:04d}", "1.23457E+14", r"'1.23457E\+14' is in the scientific notation"),
        (
            "982000123456{:03d}777",
            "982000123456{:03d}000",
            "zeros that a spreadsheet puts after 15",
        ),
    ],
)
def test_ids_damaged_in_the_records_only_are_named(tmp_path, whole, damaged, message):
    files = {
        "pedigree": renamed(PEDIGREE, whole.format),
        "records": renamed(RECORDS, damaged.format),
    }
    with pytest.raises(InputError, match=f"records.csv, line 2.*{message}"):
        evaluate(tmp_path, **files)


@pytest.mark.parametrize("label", ["01-Mar", "Sep-02", "3/1/2024", "2024-03-01", "1e+05", "N/A"])
def test_a_doubtful_id_is_refused_unless_it_is_meant(tmp_path, label):
    first = frame(PEDIGREE).animal[0]
    pedigree, records = (re.sub(rf"\b{first}\b", label, text) for text in (PEDIGREE, RECORDS))
    with pytest.raises(InputError, match=rf"(?s)line 2.*'{re.escape(label)}'.*verbatim"):
        evaluate(tmp_path, pedigree=pedigree, records=records)
    results = evaluate(tmp_path, "pedigree.verbatim=true", pedigree=pedigree, records=records)
    assert_right(results, pedigree, records)


def test_a_workbook_keeps_the_leading_zeros_that_it_shows(tmp_path):
    pedigree, records = (renamed(text, "{:05d}".format) for text in (PEDIGREE, RECORDS))
    book, table = openpyxl.Workbook(), frame(records)
    book.active.append(list(table))
    for animal, *rest in table.to_numpy():
        book.active.append([int(animal), *rest])
        book.active.cell(book.active.max_row, 1).number_format = "00000"
    book.save(file := io.BytesIO())
    assert_right(evaluate(tmp_path, pedigree=pedigree, records=file.getvalue()), pedigree, records)


@pytest.mark.parametrize("code", ["00", "0.0", "N/A", "NULL", "#N/A", "-", "?", "-999", "Unknown"])
def test_unknown_never_becomes_an_animal(tmp_path, clean_flock, code):
    pedigree = re.sub(r"(?<=,)0(?=,)", code, PEDIGREE)
    with pytest.raises(InputError, match=f"line 2: '{re.escape(code)}' looks like a code for unk"):
        evaluate(tmp_path, pedigree=pedigree)
    assert_same(evaluate(tmp_path, f"pedigree.unknown=['{code}']", pedigree=pedigree), clean_flock)


@pytest.mark.parametrize("line", ["ID,Father,Mother,", "Total,,,"])
def test_a_heading_never_becomes_an_animal(tmp_path, line):
    with pytest.raises(InputError, match="looks like a heading"):
        evaluate(tmp_path, pedigree=PEDIGREE + line)


@pytest.mark.parametrize("header", ["calf,bull,cow", "ID,Father,Mother"])
def test_a_header_under_columns_never_becomes_an_animal(tmp_path, header):
    pedigree = header + "\n" + frame(PEDIGREE).iloc[:, :3].to_csv(index=False, header=False)
    with pytest.raises(InputError, match=r"line 1: .* looks like a heading"):
        evaluate(tmp_path, "pedigree.born=", "pedigree.columns=[a,b,c]", pedigree=pedigree)


def test_a_record_without_its_class_or_covariate_is_dropped_and_listed(tmp_path):
    records = changed(changed(RECORDS, "herd", {3: ""}), "age", {5: "NA"})
    results = evaluate(tmp_path, records=records + ",,2017,,,,30.1,\n")
    assert_right(results, records=without(RECORDS, 3, 5))
    assert dict(results.record_notes[["line", "reason"]].to_numpy()) == {
        5: "no value for herd", 7: "no value for age", ROWS + 2: "no trait has a value",
    }  # fmt: skip


@pytest.mark.parametrize("code", ["N/A", "NULL", "#N/A", "#REF!", "-999", "-", "nan"])
def test_a_placeholder_never_becomes_a_level(tmp_path, code):
    records = changed(RECORDS, "herd", {3: code, 4: code})
    with pytest.raises(InputError, match=f"line 5, column 'herd': '{code}' looks like a code"):
        evaluate(tmp_path, records=records)
    results = evaluate(tmp_path, f"data.missing=['{code}']", records=records)
    assert_right(results, records=without(RECORDS, 3, 4))
    assert_right(evaluate(tmp_path, "data.verbatim=herd", records=records), records=records)


@pytest.mark.parametrize(("one", "other"), [("Ås", "ås"), ("7", "7.0"), ("07", "7"), ("Ås", "Ã…s")])
def test_one_label_spelt_two_ways_is_refused_unless_both_are_meant(tmp_path, one, other):
    records = changed(RECORDS, "herd", {0: one, 1: one, 2: other, 3: other})
    with pytest.raises(InputError, match=f"line 4, .*'{other}' looks like '{one}' on line 2"):
        evaluate(tmp_path, records=records)
    assert_right(evaluate(tmp_path, "data.verbatim=[HERD]", records=records), records=records)


@pytest.mark.parametrize(
    "use", ["pedigree.groups={by: breed, random: true}", "model.covariates=[{heterosis: breed}]"]
)
def test_one_breed_spelt_two_ways_is_refused_where_it_counts(tmp_path, use):
    pedigree = frame(PEDIGREE).assign(breed="Texel").to_csv(index=False)
    clean = evaluate(tmp_path, use, pedigree=pedigree)
    assert_same(evaluate(tmp_path, use, pedigree=changed(pedigree, "breed", {-1: "TEXEL"})), clean)
    respelt = changed(pedigree, "breed", {1: "TEXEL"})
    with pytest.raises(InputError, match=r"line 3, .*'TEXEL' looks like 'Texel' on line 2"):
        evaluate(tmp_path, use, pedigree=respelt)
    meant = evaluate(tmp_path, use, "pedigree.verbatim=true", pedigree=respelt)
    other = evaluate(tmp_path, use, pedigree=respelt.replace("TEXEL", "Suffolk"))
    assert_allclose(breeding_values(meant).ebv_weight, breeding_values(other).ebv_weight, atol=1e-9)


@pytest.mark.parametrize(
    ("column", "code"), [("weight", "-999"), ("weight", "999.9"), ("age", "9999")]
)
def test_a_sentinel_stops_the_run_until_it_is_explained(tmp_path, column, code):
    records = changed(RECORDS, column, {1: code, 6: code})
    with pytest.raises(InputError, match=f"line 3, column '{column}': {code} is on 2 rows, far"):
        evaluate(tmp_path, records=records)
    for setting in (f"data.missing=[{code}]", f"data.missing_in={{{column}: {code}}}"):
        assert_right(evaluate(tmp_path, setting, records=records), records=without(RECORDS, 1, 6))
    assert_right(evaluate(tmp_path, f"data.real={code}", records=records), records=records)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(1, 10)] * 9, []),
        ([*range(60, 100)] * 2, []),
        ([-1, 0, 1] * 9, []),
        ([0] * 200 + [1, -1, -1], []),
        ([*range(900, 1100)] * 2, []),
        ([0] * 300 + [1] * 30 + [2] * 9 + [3, 3, 4, 5, 6, 7, 8, 9, 9], []),
        ([*range(2000, 12000, 50), -999], [-999]),
        ([*range(200, 400), -1, -1], []),
        ([*range(300, 400), -1, -1, 9999, 9999], [-1, 9999]),
        ([1, 2, 3] * 9 + [9, 9], [9]),
    ],
)
def test_only_values_far_outside_the_rest_are_sentinels(values, expected):
    assert list(sentinels(np.array(values, float))) == expected


def test_identical_rows_that_are_the_only_repeats_need_a_decision(tmp_path, clean_flock):
    records = RECORDS + RECORDS.splitlines()[2] + "\n"
    with pytest.raises(InputError, match=f"line {ROWS + 2}: the row of .* is identical to line 3"):
        evaluate(tmp_path, records=records)
    dropped = evaluate(tmp_path, "data.identical_rows=drop", records=records)
    assert_same(dropped, clean_flock)
    assert list(dropped.record_notes[["line", "action"]].iloc[0]) == [ROWS + 2, "dropped"]
    assert_right(evaluate(tmp_path, "data.identical_rows=keep", records=records), records=records)


def test_identical_rows_among_repeated_records_are_kept_and_counted(tmp_path):
    twice = RECORDS + "\n".join(RECORDS.splitlines()[1:3]) + "\n"
    records = changed(twice, "fat", {-1: "9.87"})  # A column that the model does not use.
    results = evaluate(tmp_path, records=records)
    assert_right(results, records=records)
    assert results.record_notes[["line", "action"]].to_numpy().tolist() == [[ROWS + 2, "kept"]]


def test_progeny_may_come_before_their_parents(tmp_path):
    pedigree = frame(PEDIGREE).sample(frac=1, random_state=1).to_csv(index=False)
    assert_right(evaluate(tmp_path, pedigree=pedigree))


def test_a_loop_is_printed_with_its_lines(tmp_path):
    table = frame(PEDIGREE)
    row = table.index[table.animal == LAST.sire][0]
    with pytest.raises(InputError, match="is its own ancestor") as caught:
        evaluate(tmp_path, pedigree=changed(PEDIGREE, "sire", {row: LAST.animal}))
    assert f"line {row + 2}: '{LAST.sire}' has the parent '{LAST.animal}'" in str(caught.value)
    assert f"line {len(table) + 1}: '{LAST.animal}' has the parent '{LAST.sire}'" in str(
        caught.value
    )


def test_one_individual_as_both_parents_needs_monoecious(tmp_path):
    pedigree = changed(PEDIGREE, "dam", {-1: LAST.sire})
    with pytest.raises(InputError, match=f"'{LAST.sire}' is a sire here and a dam on line"):
        evaluate(tmp_path, pedigree=pedigree)
    assert_right(evaluate(tmp_path, "pedigree.monoecious=true", pedigree=pedigree), pedigree)


def test_rows_that_are_absent_or_repeated_are_counted_and_rows_that_disagree_shown(tmp_path):
    line = PEDIGREE.splitlines()[-1]
    results = evaluate(tmp_path, pedigree=without(PEDIGREE, 0, 1) + line)
    assert_right(results)
    counts = results.run["counts"]
    assert (counts["parents_without_a_row"], counts["repeated_pedigree_rows"]) == (2, 1)
    with pytest.raises(InputError, match=f"has sire unknown .*, but sire '{LAST.sire}'"):
        evaluate(tmp_path, pedigree=PEDIGREE + line.replace(f",{LAST.sire},", ",0,"))


def test_a_pedigree_far_larger_than_the_data_is_kept_whole(tmp_path):
    line = [LAST.animal, *(f"B{number}" for number in range(300))]
    pedigree = PEDIGREE + "".join(f"{line[n + 1]},0,{line[n]},2020\n" for n in range(300))
    assert_right(evaluate(tmp_path, pedigree=pedigree), pedigree)


@pytest.mark.parametrize(
    ("parent", "own", "refused"),
    [
        ("2016", "2015", True), ("2016", "2016", False), ("2016-05-01", "2016", False),
        ("2016-05-01", "2016-04-30", True), ("2016", "2015-12-31", True), ("2016", "0", False),
    ],
)  # fmt: skip
def test_an_animal_cannot_be_born_before_its_parent(tmp_path, parent, own, refused):
    pedigree = PEDIGREE + f"ewe,0,0,{parent}\nlamb,0,ewe,{own}\n"
    if refused:
        with pytest.raises(InputError, match=f"'lamb' is born in {own}, before its dam 'ewe'"):
            evaluate(tmp_path, pedigree=pedigree)
    else:
        assert breeding_values(evaluate(tmp_path, pedigree=pedigree)).dam["lamb"] == "ewe"


def test_all_the_faults_of_the_records_come_at_once(tmp_path):
    records = changed(changed(RECORDS, "weight", {0: "4 kg"}), "age", {1: "old"})
    with pytest.raises(InputError) as caught:
        evaluate(tmp_path, records=changed(records, "sex", {2: "NULL"}) + "Total,1\n")
    for part in (
        "line 2, column 'weight'",
        "line 3, column 'age'",
        "line 4, column 'sex'",
        "Total",
    ):
        assert part in str(caught.value)


def test_all_the_faults_of_the_pedigree_come_at_once(tmp_path):
    rows = "p,N/A,0,2020\nq,0,0,2020\nq,p,0,2020\nr,s,s,2020\nt,t,0,2020\nu,0,r,2001\nv,0\n"
    with pytest.raises(InputError) as caught:
        evaluate(tmp_path, pedigree=PEDIGREE + rows)
    for part in (
        "'N/A' looks",
        "'q' has sire",
        "'s' is a sire",
        "own ancestor",
        "'u' is born",
        "`v,0`",
    ):
        assert part in str(caught.value)


def test_a_sentinel_cannot_hide_in_a_derived_column(tmp_path):
    records = changed(RECORDS, "age", {1: "9999", 6: "9999"})
    with pytest.raises(InputError, match="column 'age': 9999 is on 2 rows"):
        evaluate(tmp_path, "data.derive.a=age / 7", "model.covariates=a", records=records)
    derive = "data.derive.a=where(age == 9999, NA, age)"
    results = evaluate(tmp_path, derive, "model.covariates=a", records=records)
    assert_right(results, records=without(RECORDS, 1, 6))


@pytest.mark.parametrize("keep", ["sex != 'm'", "'m' != sex", "sex not in ['m', 'castrated']"])
def test_a_filter_on_a_mistyped_label_is_refused_unless_it_is_meant(tmp_path, clean_flock, keep):
    setting = f'data.keep="{keep}"'
    with pytest.raises(InputError, match="has 'm' in 'sex', but some have 'M'"):
        evaluate(tmp_path, setting)
    assert_same(evaluate(tmp_path, setting, "data.verbatim=sex"), clean_flock)


def test_a_filter_may_allow_for_spellings_that_the_file_lacks(tmp_path, clean_flock):
    keep = "data.keep=sex == 'M' or sex == 'm' or sex in ['F', 'f', 'unsexed']"
    assert_same(evaluate(tmp_path, keep), clean_flock)


def test_a_list_of_labels_takes_numbers_but_no_columns(tmp_path):
    records = changed(RECORDS, "herd", {0: "-1", 1: "-1"})
    results = evaluate(tmp_path, "data.keep=herd not in ['H9', -1]", records=records)
    assert_right(results, records=without(records, 0, 1))
    with pytest.raises(InputError, match="put every label of the list in quotes"):
        evaluate(tmp_path, "data.keep=herd in ['H3', sex]")


def test_variances_from_two_runs_in_one_file_are_refused(tmp_path):
    rows = ["animal,weight,weight,6", "residual,weight,weight,14", "animal,weight,weight,7"]
    (tmp_path / "earlier.csv").write_text("\n".join(["effect,trait1,trait2,estimate", *rows]))
    with pytest.raises(InputError, match="line 4, column 'estimate': '7' differs from an earlier"):
        evaluate(tmp_path, "model.variances=earlier.csv", "model.random.animal.variance=")
