# Estimate the heritability of weight, then predict breeding values at the estimates.
# Paths are relative to this file.
pedigree: ../sample_data/pedigree.csv
data: ../sample_data/records.csv
model:
  traits: [weight]
  fixed: [herd*year, sex]      # classes; * crosses columns
  covariates: [age]            # numbers
  random:
    animal: {relationship: pedigree}
method: reml
output: ../results/reml
