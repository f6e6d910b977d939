# True covariances of weaning, yearling and weaning_maternal:
#   animal    [[160], [170, 400], [-30, 0, 100]]
#   residual  [[330], [220, 700]], and 60 for the dam's permanent environment
pedigree: {file: pedigree.csv, groups: {by: year, random: true}}
data: records.csv
model:
  traits: [weaning, yearling]
  fixed: [herd*year, sex]
  covariates: [{column: dam_age, degree: 2, traits: [weaning]}]
  random:
    animal: {relationship: pedigree, maternal: {column: dam, traits: [weaning]}}
    dam_environment: {column: dam, traits: [weaning]}
method: reml
