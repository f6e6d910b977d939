"""Simulation-based calibration of residual structures, with every parameter from its prior."""

import numpy as np
import pandas as pd
import pytest
from dense import tabular_relationship
from populations import pedigree_frame, random_pedigree
from scipy import optimize
from series import residual_matrix
from test_calibration import DRAWS, assert_uniform

import genevalcli

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]
ANIMALS, DATA_SETS, PRIOR = 10, 60, {"scale": 1, "df": 8}


def simulate(generator, kind):
    def variance():
        return PRIOR["df"] * PRIOR["scale"] / generator.chisquare(PRIOR["df"])

    sire, dam = random_pedigree(generator, ANIMALS, founders=4)
    animal = np.repeat(np.arange(ANIMALS), 4)
    times = generator.integers(1, 4, (ANIMALS, 4)).cumsum(axis=1)
    records = pd.DataFrame({"id": [f"a{one}" for one in animal], "t": times.ravel()})
    gaps, mean = np.diff(times), generator.random()
    rho = optimize.brentq(lambda rho: np.mean(rho**gaps) - mean, 0, 1)
    truth = {"variance:animal:y": variance(), "autocorrelation:t lag 1": rho}
    residual, slope, middle = {"ar1": "t", "prior": PRIOR}, 0.0, (times.min() + times.max()) / 2
    if kind == "classes and slope":
        residual |= {"by": "late", "sd": "t"}
        records["late"] = 1 * (records.t > 4)
        slope = truth[f"log_sd_slope:t from {middle:g}"] = generator.normal(0, 4 / np.ptp(times))
        own = np.array([variance(), variance()])
        truth |= {f"variance:residual[{at}]:y": one for at, one in enumerate(own)}
        variances = own[records.late]
    else:
        residual["individual"] = "id"
        df = truth["degrees_of_freedom:residual"] = 2 + generator.gamma(2, 10)
        truth["variance:residual:y"] = variance()
        variances = (truth["variance:residual:y"] * df / generator.chisquare(df, ANIMALS))[animal]
    spread = truth["variance:animal:y"] * tabular_relationship(sire, dam)[np.ix_(animal, animal)]
    spread += residual_matrix(records, variances, rho, [slope], middle)
    records["y"] = np.linalg.cholesky(spread) @ generator.normal(size=len(records))
    random = {"animal": {"column": "id", "relationship": "pedigree", "prior": PRIOR}}
    model = {"traits": "y", "random": random, "residual": residual}
    tables = {"pedigree": pedigree_frame(sire, dam), "data": records}
    return tables | {"model": model, "method": "gibbs"}, truth


@pytest.mark.parametrize(
    ("kind", "sampler", "thin"),
    [
        ("classes and slope", "collapsed", 8),
        ("classes and slope", "single-site", 6),
        ("individuals", "blocked", 6),
    ],
)
def test_calibration(kind, sampler, thin):
    generator, ranks = np.random.default_rng(list(f"{kind} {sampler}".encode())), []
    for seed in range(DATA_SETS):
        config, truth = simulate(generator, kind)
        gibbs = {"sampler": sampler, "chains": 1, "seed": seed, "thin": thin}
        gibbs |= {"burn_in": 6 * thin, "iterations": (6 + DRAWS) * thin}
        samples = genevalcli.run(config | {"gibbs": gibbs}).samples
        ranks.append([(samples[name] < value).sum() for name, value in truth.items()])
    assert_uniform(np.array(ranks), f"{kind}, {sampler}")
