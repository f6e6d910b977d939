# Weights from birth to maturity, as a Gompertz curve whose three parameters are inherited.
pedigree: ../sample_data/growth/pedigree.csv
data: ../sample_data/growth/records.csv
model:
  traits:
    - name: weight
      curve:
        shape: gompertz            # A * exp(-B * exp(-K * t)), fitted as log_A, log_B and log_K
        column: age
        at: [200, 365, 730]        # breeding values for weight at these ages
  fixed:
    - sex                          # on every parameter
    - {term: herd*year, traits: [A, K]}   # on some; `traits: [weight]` would be on single records
  random:
    animal: {relationship: pedigree}
    pe: {column: animal}           # the rest of each animal's parameters; added if left out
index:
  weights: {weight_at_365: 1, weight_at_730: -0.4}   # fast early growth, with a moderate adult
method: reml                       # or gibbs, which makes no linear approximation
output: ../results/growth_curve
