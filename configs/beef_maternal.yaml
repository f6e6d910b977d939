# Beef weights. A calf's weaning weight holds its own genes for growth and its dam's for milk.
pedigree:
  file: ../sample_data/beef/pedigree.csv
  born: year
  groups: {by: year, breaks: [2016, 2020]}   # an unknown sire of a late calf is no base animal
data: ../sample_data/beef/records.csv
model:
  traits: [weaning, yearling]
  fixed: [herd*year, sex]
  covariates:
    - {column: dam_age, degree: 2, traits: [weaning]}
  random:
    animal:
      relationship: pedigree
      maternal: {column: dam, traits: [weaning]}   # the records have no dam, so the pedigree's is used
      hold: [[yearling, weaning_maternal, 0]]
    dam_environment: {column: dam, traits: [weaning]}
method: reml
inference:
  tests: true
  means: [sex]
  contrasts:
    bulls_over_heifers: {effect: sex, levels: {M: 1, F: -1}}
  functions:
    post_weaning_variance: animal.weaning + animal.yearling - 2 * animal.weaning.yearling
output: ../results/beef_maternal
