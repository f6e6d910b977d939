# How many QTL a backcross has, where they are and what they do, by reversible jump. The true loci
# are in ../sample_data/backcross/true_qtl.csv. The scan is made as well.
data: ../sample_data/backcross/records.csv
model:
  traits: [weight]
  fixed: [sex]
  covariates: [age]
method: qtl
qtl:
  cross: backcross
  genotypes: ../sample_data/backcross/genotypes.csv
  map: ../sample_data/backcross/map.csv
  permutations: 0       # the posterior needs no threshold
  posterior:
    loci: unknown       # or one, for the position and effect of a single QTL
    expected_loci: 3    # the mean of the Poisson prior on their number
    additive_sd: 1.5    # the prior SD of each effect, in the trait's units
gibbs: {chains: 4, seed: 1}
output: ../results/qtl_posterior
