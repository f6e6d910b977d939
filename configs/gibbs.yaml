# The posterior of the variances and of every breeding value.
pedigree: ../sample_data/pedigree.csv
data: ../sample_data/records.csv
model:
  traits: [weight]
  fixed: [herd*year, sex]
  covariates: [age]
  random:
    animal:
      relationship: pedigree
      prior: {scale: 5, df: 2}   # optional: a guess, and how many animals it is worth
method: gibbs
gibbs:                           # all optional
  target_ess: 1000               # chains grow until every parameter has this effective size
  max_minutes: 30
  chains: 4
  seed: 1
output: ../results/gibbs
