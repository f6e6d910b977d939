import numpy as np
import pytest
from dense import tabular_relationship
from numpy.testing import assert_allclose
from populations import random_pedigree

import genevalcli
from genevalcli import InputError
from genevalcli.model.relationship import RootedRelationship
from genevalcli.pedigree.ancestry import (
    inbreeding,
    inverse_root,
    mendelian_variances,
    parents_first,
)


@pytest.fixture
def evaluate(tmp_path):
    def run(pedigree, animals=("c", "d"), **settings):
        (tmp_path / "ped.csv").write_text(pedigree.replace(" ", "\n") + "\n")
        rows = [f"{animal},{value}" for value, animal in enumerate(animals)]
        (tmp_path / "rec.csv").write_text("\n".join(["animal,y", *rows]))
        random = {"animal": {"relationship": "pedigree", "variance": 1}}
        return genevalcli.run(
            {
                "pedigree": {"file": tmp_path / "ped.csv", **settings},
                "data": tmp_path / "rec.csv",
                "model": {"traits": "y", "random": random, "residual": {"variance": 1}},
                "method": "blup",
            }
        )

    return run


def parents(results):
    return {
        row.animal: (row.sire, row.dam) for row in results.breeding_values.fillna("").itertuples()
    }


@pytest.mark.parametrize("seed", range(6))
def test_inbreeding_inverse_and_determinant_match_the_tabular_method(seed):
    generator = np.random.default_rng(seed)
    sire, dam = random_pedigree(generator, 200)
    if seed % 2:  # Selfing, and parents of either sex.
        selfed = generator.random(200) < 0.2
        sire[selfed] = dam[selfed]
    a = tabular_relationship(sire, dam)
    pairs, halves = np.column_stack([sire, dam]), np.full((200, 2), 0.5)
    coefficients = inbreeding(pairs)
    mendelian = mendelian_variances(pairs, halves, 1 + coefficients)
    relationship = RootedRelationship(inverse_root(pairs, halves, mendelian, 0), 0.0, np.diag(a))

    assert coefficients.max() > 0.2
    assert_allclose(coefficients, np.diag(a) - 1, atol=1e-14)
    assert_allclose(relationship.precision @ a, np.eye(200), atol=1e-10)
    assert_allclose(relationship.precision_diagonal, np.diag(np.linalg.inv(a)), atol=1e-9)
    assert np.log(mendelian).sum() == pytest.approx(np.linalg.slogdet(a)[1])
    for width in (1, 3):
        effects, out = generator.normal(size=(200, width)), np.ones((200, width))
        relationship.add_product(effects, out)
        assert_allclose(out, 1 + np.linalg.solve(a, effects), atol=1e-9)


def test_a_very_deep_pedigree_sorts_from_any_order():
    count = 50_000
    sire = np.append(np.arange(1, count), -1)
    assert list(parents_first(sire, np.full(count, -1))) == list(range(count))[::-1]


def test_missing_rows_become_founders_and_are_counted(evaluate):
    results = evaluate("id,sire,dam d,c,NA c,a,b c,a,b", animals=("c", "d", "e"))
    assert parents(results) == {
        "a": ("", ""), "b": ("", ""), "c": ("a", "b"), "d": ("c", ""), "e": ("", ""),
    }  # fmt: skip
    counts = results.run["counts"]
    assert counts["parents_without_a_row"] == 2
    assert counts["recorded_animals_added"] == 1
    assert counts["repeated_pedigree_rows"] == 1


@pytest.mark.parametrize(
    "pedigree",
    [
        "animal,dam,sire c,b,a d,*,c",
        "Mother,year,ID,Father b,1,c,a .,2,d,c",
        "calf,bull,cow c,a,b d,c,",
        "Dam_ID,Sire_ID,Animal_ID b,a,c 0,c,d",
        "d,c,0 c,a,b",
        "c,a,b d,c,0",
        "id,sire,dam 0,0,0 c,a,b d,c,0",
    ],
)
def test_columns_are_found_by_name_or_by_position(evaluate, pedigree):
    assert parents(evaluate(pedigree)) == {
        "a": ("", ""),
        "b": ("", ""),
        "c": ("a", "b"),
        "d": ("c", ""),
    }


def test_named_columns_and_unknown_codes(evaluate):
    results = evaluate("x,y,z ?,0,? 0,c,a ?,d,c", animal="y", sire="z", dam="x", unknown="?")
    assert parents(results)["c"] == ("a", "0")
    assert parents(results)["d"] == ("c", "")


def test_ids_stay_text(evaluate):
    ids = ["007", "7", "1e3", "12345678901234567890123", "12345678901234567890124"]
    results = evaluate("id,sire,dam " + " ".join(f"{one},0,0" for one in ids), animals=ids)
    assert list(results.breeding_values.animal) == ids
    assert results.breeding_values.ebv_y.is_monotonic_increasing


def test_selfing_needs_monoecious_and_gives_the_right_inbreeding(evaluate):
    pedigree = "id,sire,dam c,a,a d,c,c"
    with pytest.raises(
        InputError, match=r"line 2: 'a' is a sire here and a dam on line 2(.|\n)*monoecious"
    ):
        evaluate(pedigree)
    assert list(evaluate(pedigree, monoecious=True).breeding_values.inbreeding) == [0, 0.5, 0.75]


@pytest.mark.parametrize(
    ("pedigree", "message"),
    [
        (
            "id,sire,dam c,d,0 x,0,0 d,e,0 e,c,0",
            r"own ancestor.\n.*line 2: 'c'.*\n.*line 4: 'd'.*\n.*line 5: 'e'",
        ),
        ("id,sire,dam c,c,0", "line 2: 'c' has the parent 'c'"),
        (
            "id,sire,dam c,a,b d,0,0 c,a,0",
            "line 4: 'c' has sire 'a' and dam unknown, but .* on line 2",
        ),
        ("id,sire,dam c,a,b d,b,0", "line 3: 'b' is a sire here and a dam on line 2"),
        ("id,sire,dam c,0,0 NA,a,b", "line 3, column 'id': 'NA' means unknown"),
        ("id,sire,dam c,00,0 d,0,0", "line 2: '00' looks like a code for unknown"),
        ("id,sire,dam c,0,0 d,0,N/A", "line 3: 'N/A' looks like a code for unknown"),
        (
            "id,sire,dam 012,0,0 c,12,0 d,0,0",
            "line 3: '12' has no pedigree row, but looks like '012'",
        ),
        ("id,sire,dam 12,0,0 c,12.0,0 d,0,0", "'12.0' has no pedigree row, but looks like '12'"),
        (
            "id,sire,dam c,0,0 D,0,0",
            r"rec.csv, line 3: 'd' has no pedigree row, but looks like 'D'",
        ),
        ("id,sire,dam x,0,0", "No ID in column 'animal'"),
        ("id,sire c,0", "needs three different columns"),
        ("id,sire,father,dam c,0,0,0", "both 'sire' and 'father'"),
    ],
)
def test_faulty_pedigrees_are_refused_with_animals_and_lines(evaluate, pedigree, message):
    with pytest.raises(InputError, match=message):
        evaluate(pedigree)
