# Test-day yields in three lactations, each a trait with a curve of its own for every cow.
pedigree: ../sample_data/dairy/pedigree.csv
data:
  file: ../sample_data/dairy/records.csv
  derive: {early: dim < 60}
model:
  traits:
    - {name: milk, split_by: lactation}          # milk_1, milk_2 and milk_3
  fixed: [herd*year]
  covariates:
    - {column: dim, legendre: 4, range: [5, 305]}   # the average lactation curve
  random:
    animal:
      relationship: pedigree
      curve:
        column: dim
        legendre: 1
        range: [5, 305]
        at: [60, 280]                            # breeding values on these days
        sums: {305d: [5, 305]}                   # and for the whole lactation
      structure: {rank: 4}                       # six coefficients, but fewer dimensions
    pe:
      column: animal
      curve: {column: dim, legendre: 1, range: [5, 305]}
  residual: {by: early}
method: reml
output: ../results/dairy_test_day
