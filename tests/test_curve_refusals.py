"""Settings and records that a nonlinear curve cannot take."""

import pytest
import yaml
from growth import growth_config, herd

import genevalcli

PEDIGREE, DATA = herd(sires=4, progeny=4)
ANIMAL = {"column": "id", "relationship": "pedigree"}
LINE = {"formula": "a + b * t", "parameters": ["a", "b"]}
WEIGHT = {"name": "weight", "curve": {"shape": "gompertz", "column": "age"}}


def formula(text, *names, **more):
    return {"curve": {"formula": text, "parameters": list(names), **more}}


def gompertz(**more):
    return {"curve": {"shape": "gompertz", **more}}


CASES = {
    "either `shape`": {"curve": LINE | {"shape": "wood"}},
    "list the formula's unknowns": formula("a * t"),
    "'day' is neither the time": formula("a + b * t + day", "a", "b"),
    "does not depend on time": formula("a + b", "a", "b"),
    "'c' is not in the formula": formula("a + b * t", "a", "b", "c"),
    "only arithmetic": formula("a * t[0]", "a"),
    "only numbers, names": formula("a * t + NA", "a"),
    "do not determine a, b in": formula("a * b * t + c", "a", "b", "c"),
    "undefined at some of the times": formula("a * log(-t)", "a"),
    "undefined at -1": formula("a * sqrt(t)", "a", at=[-1]),
    "no parameter 'KK'. Did you mean 'K'": gompertz(parameters={"KK": 1}),
    "cannot start at -5": gompertz(parameters={"K": -5}),
    "every parameter is `common`": gompertz(parameters={one: {"common": True} for one in "ABK"}),
    "a sum runs upwards": gompertz(sums={"all": [300, 1]}),
    "0 is not above 0": {"curve": {"shape": "wood", "at": [0]}},
    "long before a plateau": {
        "curve": {"shape": "brody"},
        "data": DATA[DATA.age < 180],
        "residual": {"variance": 1, "estimate": False},
        "fixed": [],
    },
    "records at 2 times are too few": {"data": DATA.assign(age=DATA.age // 400)},
    "no 'id' has more than 3 records": {"data": DATA[DATA.index % 7 % 3 == 0]},
    "must be the only trait": {"traits": [WEIGHT, "day"]},
    "Analyse the others apart": {"traits": ["day", WEIGHT]},
    "not a count trait": {"traits": [WEIGHT | {"type": "count"}]},
    "Remove one of the two curves": {"random": {"animal": ANIMAL | {"curve": {"column": "age"}}}},
    "'AA' is not a parameter": {"fixed": [{"term": "sex", "traits": ["AA"]}]},
    "List it under `fixed`": {"random": {"animal": ANIMAL, "day": {"traits": ["weight"]}}},
    "(visit) follow 'age' so closely": {
        "fixed": [{"term": "visit", "traits": ["weight"]}],
        "data": DATA.assign(visit=DATA.age // 25),
    },
    "'day' acts on the parameters": {"random": {"animal": ANIMAL, "day": {}}},
    "'age' acts on the parameters": {"covariates": ["age"]},
    "cannot have this `traits`": {"random": {"animal": ANIMAL, "id": {"traits": ["A"]}}},
    "as `subject: COLUMN`": {"pedigree": None, "random": {}},
    "an equation for every id": {"fixed": ["id"]},
    "must lie on one curve": {
        "residual": {"ar1": {"column": "row", "within": "sex"}},
        "data": DATA.assign(row=DATA.index),
    },
    "some 'id' has several curves": gompertz(subject="id*odd")
    | {"data": DATA.assign(odd=DATA.index % 2)},
    "animals without relatives": {"pedigree": PEDIGREE.assign(sire="0")},
}


@pytest.mark.parametrize("message", CASES)
def test_it_is_refused_with_the_reason(message):
    config = growth_config(**{"pedigree": PEDIGREE, "data": DATA} | CASES[message])
    with pytest.raises(genevalcli.InputError) as refusal:
        genevalcli.run(config)
    assert message in str(refusal.value)


def test_unrelated_animals_are_refused_before_sampling():
    with pytest.raises(genevalcli.InputError, match="animals without relatives"):
        genevalcli.run(growth_config(PEDIGREE.assign(sire="0"), DATA, method="gibbs"))


def test_draws_of_animals_are_refused_with_ages():
    config = growth_config(PEDIGREE, DATA, {"shape": "gompertz", "at": [9]}, "gibbs")
    with pytest.raises(genevalcli.InputError, match="known only once the curve is"):
        genevalcli.run(config | {"gibbs": {"above": 0}})


def slipped():
    pedigree, data = herd(sires=12)
    return pedigree, data.assign(weight=data.weight.mask(data.index == 15, 1500))


def test_a_slipped_decimal_point_is_refused():
    with pytest.raises(genevalcli.InputError, match="row 16, column 'weight': 1500 is far from"):
        genevalcli.run(growth_config(*slipped()))


@pytest.mark.slow
def test_heavy_tails_are_the_remedy_for_it():
    heavy = growth_config(*slipped(), residual={"distribution": "student-t", "df": 4})
    found, clean = (
        genevalcli.run(one).breeding_values for one in (heavy, growth_config(*herd(sires=12)))
    )
    assert found.ebv_log_A.corr(clean.ebv_log_A) > 0.98


def test_faults_name_their_file_line_and_value(tmp_path):
    def refusal(data, **settings):
        data.to_csv(tmp_path / "records.csv", index=False)
        config = growth_config(None, "records.csv", random={"pe": {"column": "id"}}, **settings)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        with pytest.raises(genevalcli.InputError) as caught:
            genevalcli.run(tmp_path / "config.yaml")
        return str(caught.value)

    text = refusal(DATA.assign(sex=DATA.sex.mask(DATA.index == 9, "F")))
    assert "records.csv, line 11, column 'sex': id 'a1' has 'F', but 'M' on line 9." in text
    assert "`traits: [weight]`" in text
    text = refusal(DATA.assign(age=DATA.age.mask(DATA.index == 7, 0)), curve={"shape": "wood"})
    assert "records.csv, line 9, column 'age': '0.0' is not above 0" in text
    # The second stage has only the last two of these.
    text = refusal(DATA, fixed=[{"term": "day", "traits": ["weight"]}, "sex", "sex"])
    lines = (tmp_path / "config.yaml").read_text().splitlines()
    assert f"line {len(lines) - lines[::-1].index('  - sex')}" in text
