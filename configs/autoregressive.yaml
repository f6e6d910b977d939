# First-lactation test days, whose residuals are correlated in time and change their spread with it.
pedigree: ../sample_data/dairy/pedigree.csv
data:
  file: ../sample_data/dairy/records.csv
  keep: lactation == 1
model:
  traits: [milk]
  fixed: [herd*year]
  covariates:
    - {column: dim, legendre: 4, range: [5, 305]}
  random:
    animal:
      relationship: pedigree
      curve: {column: dim, legendre: 1, range: [5, 305]}
    pe: {column: animal}
  residual:
    ar1: {column: dim, within: animal, lag: 30}   # rho is the correlation of records 30 days apart
    sd: {column: dim, at: 155}                    # the log of the SD is a line; the variance is day 155's
method: reml
output: ../results/autoregressive
