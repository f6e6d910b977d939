"""Small families with curves, for the tests of nonlinear models."""

import numpy as np
import pandas as pd

# Each curve written out again, with typical parameters and times.
CURVES = {
    "logistic": (lambda t, a, b, k: a / (1 + b * np.exp(-k * t)), (500, 12, 0.012), 600),
    "gompertz": (lambda t, a, b, k: a * np.exp(-b * np.exp(-k * t)), (500, 3, 0.008), 600),
    "brody": (lambda t, a, b, k: a * (1 - b * np.exp(-k * t)), (500, 0.85, 0.004), 900),
    "von-bertalanffy": (
        lambda t, a, b, k: a * (1 - b * np.exp(-k * t)) ** 3,
        (500, 0.6, 0.006),
        700,
    ),
    "wood": (lambda t, a, b, c: a * t**b * np.exp(-c * t), (15, 0.25, 0.004), 305),
    "inverse-polynomial": (lambda t, a, b, c: t / (a + b * t + c * t**2), (0.15, 0.025, 7e-5), 305),
}


def herd(shape="gompertz", sires=8, progeny=6, records=7, seed=1):
    """The pedigree and records of half-sib families."""
    function, typical, last = CURVES[shape]
    generator, count = np.random.default_rng(seed), sires * progeny
    sire = np.repeat(np.arange(sires), progeny)
    logs = generator.normal(0, 0.04, (sires, 3))[sire] + generator.normal(0, 0.06, (count, 3))
    logs[:, 0] += 0.1 * (np.arange(count) % 2)
    animal = np.repeat(np.arange(count), records)
    steps = np.tile(np.arange(records), count) + generator.uniform(0.05, 1, len(animal))
    age = np.round(steps * last / records)
    true = function(age, *(np.array(typical) * np.exp(logs[animal])).T)
    pedigree = pd.DataFrame(
        {"id": [f"a{one}" for one in range(count)], "sire": [f"s{one}" for one in sire], "dam": "0"}
    )
    data = pd.DataFrame(
        {
            "id": pedigree["id"].to_numpy()[animal],
            "sex": np.array(["F", "M"])[animal % 2],
            "day": generator.integers(1, 7, len(animal)),
            "age": age,
            "weight": true + generator.normal(0, 0.015 * true.max(), len(animal)),
        }
    )
    return pedigree, data


def growth_config(pedigree, data, curve=None, method="reml", **model):
    curve = {"column": "age"} | (curve or {"shape": "gompertz"})
    usual = {
        "traits": [{"name": "weight", "curve": curve}],
        "fixed": ["sex"],
        "random": {"animal": {"column": "id", "relationship": "pedigree"}},
    }
    config = {"pedigree": pedigree, "data": data, "model": usual | model, "method": method}
    return config | {"report": False}
