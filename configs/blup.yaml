# A routine evaluation, with variances that are already known.
pedigree: ../sample_data/pedigree.csv
data: ../sample_data/records.csv
model:
  traits: [weight, muscle, fat]
  fixed: [herd*year, sex]
  covariates: [age]
  random:
    animal:
      relationship: pedigree
      variance:                # in the order of `traits`
        - [6.0, 1.6, 0.3]
        - [1.6, 2.0, -0.1]
        - [0.3, -0.1, 0.25]
  residual:
    variance: [[14.0], [2.4, 3.0], [0.7, 0.2, 0.5]]   # a lower triangle will do
method: blup
blup:
  solver: auto                 # or direct, or pcg
  reliability: auto            # `none` is much faster for very large pedigrees
output: ../results/blup
