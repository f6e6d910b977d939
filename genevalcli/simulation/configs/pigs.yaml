# True covariances of gain and born: animal [[900], [-6, 1]], litter 300, pe 0.64,
# residual 1600 and 5.8. Landrace adds -40 and 2, and full heterosis 35 and 0.9.
pedigree: pedigree.csv
data: [growth.csv, litters.csv]
model:
  traits: [gain, born]
  fixed: [year, {term: sex, traits: [gain]}, {term: parity, traits: [born]}]
  covariates: [{breed_shares: breed}, {heterosis: breed}]
  random:
    animal: {relationship: pedigree}
    litter: {traits: [gain]}
    pe: {column: animal, traits: [born]}
method: reml
