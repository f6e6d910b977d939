"""The time and memory that a scan would need. The constants were measured on simulated crosses."""

from genevalcli.engines.costs import Cost, Forecast
from genevalcli.qtl.job import QtlJob

# Seconds for each position, genotype and individual: once, and then in each scan.
PROBABILITY_SECONDS = 3e-8
PRODUCT_SECONDS, EM_SECONDS = 4e-11, 1.2e-9
FIXED_SECONDS = 1.5e-10  # for each fixed equation in a round of EM
# EM takes more rounds where less is typed.
FEWEST_ROUNDS, UNTYPED_ROUNDS = 5, 10


def forecast_scan(job: QtlJob) -> Forecast:
    cross, settings, shared = job.read.cross, job.settings, 0.0
    size = len(job.genome.positions) * cross.genotypes
    rounds = FEWEST_ROUNDS + UNTYPED_ROUNDS * (1 - job.read.counts["share_typed"])
    for trait in cross.traits:
        count, fixed = trait.basis.shape
        em = rounds * (EM_SECONDS + fixed * FIXED_SECONDS)
        each = em if settings.algorithm == "em" else PRODUCT_SECONDS
        shared += size * count * each * (1 + settings.permutations)
    alone = size * len(cross.ids) * PROBABILITY_SECONDS * len(cross.traits)
    cost, iterations = Cost(job.memory, alone + shared, shared), 0
    if job.bayesian:
        cost, iterations = cost.then(job.bayesian.cost()), job.bayesian.likely_iterations
    return Forecast("The scan", settings.algorithm, cost, iterations, warnings=job.warnings)
