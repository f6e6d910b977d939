# True covariances of L0 and L1 within a lactation, and correlations between lactations:
#   animal    [[8], [0.5, 1.2]], with 0.85, 0.8 and 0.9
#   pe        [[10], [0, 1.8]], with 0.4
#   residual  8 before day 60, then 5
pedigree: pedigree.csv
data: records.csv
model:
  traits: [{name: milk, split_by: lactation}]
  fixed: [herd*year]
  covariates: [{column: dim, legendre: 4, range: [5, 305]}]
  random:
    animal: {relationship: pedigree, curve: {column: dim, legendre: 1, range: [5, 305]}}
    pe: {column: animal, curve: {column: dim, legendre: 1, range: [5, 305]}}
method: reml
