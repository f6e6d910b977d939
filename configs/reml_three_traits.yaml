# Three traits together. Animals that were not scanned still count for weight.
pedigree: ../sample_data/pedigree.csv
data:
  file: ../sample_data/records.csv
  derive: {age_squared: (age - 140)^2}       # a new column
  keep: age >= 110                           # a filter on the rows
model:
  traits: [weight, muscle, fat]
  fixed: [sex]
  covariates:
    - age
    - {column: age_squared, traits: [weight]}   # any term can be limited to some traits
  random:
    animal: {relationship: pedigree}
    herd_year:                               # levels are independent unless a relationship is named
      column: herd*year
      in_phenotypic_variance: false          # heritability is then within herd and year
method: reml
reml: {algorithm: ai}                        # or em
output: ../results/reml_three_traits
