# Breeding values for an ordinal trait on its liability scale, and each animal's chance of each grade.
pedigree: ../sample_data/pedigree.csv
data:
  file: ../sample_data/records.csv
  derive:
    grade: 1 + (fat > 4.5) + (fat > 5.5)   # the sample has no scores, so this makes one
model:
  traits:
    - {name: grade, type: ordinal, categories: [1, 2, 3]}   # lowest first; words work too
  fixed: [herd*year, sex]
  covariates: [age]
  random:
    animal: {relationship: pedigree, variance: 0.4}   # the residual variance is 1
method: blup                     # the posterior mode; gibbs would estimate the variance
output: ../results/threshold
