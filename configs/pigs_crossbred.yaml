# Crossbred pigs. Gain is recorded once and litter size at every parity, so each has its own file.
pedigree: ../sample_data/pigs/pedigree.csv       # founders have a `breed`
data:
  - {file: ../sample_data/pigs/growth.csv, traits: [gain]}
  - {file: ../sample_data/pigs/litters.csv, traits: [born]}
model:
  traits: [gain, born]
  fixed:
    - year
    - {term: sex, traits: [gain]}
    - {term: parity, traits: [born]}
  covariates:
    - {breed_shares: breed}                      # both are traced through the pedigree
    - {heterosis: breed}
  random:
    animal: {relationship: pedigree}
    litter: {traits: [gain]}                     # what litter mates share
    pe: {column: animal, traits: [born]}         # what a sow's litters share
method: reml
inference: {residuals: true}
output: ../results/pigs_crossbred
