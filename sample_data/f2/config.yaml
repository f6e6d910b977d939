# true_qtl.csv has the loci. The residual SD is 2, and 1% of the calls are wrong.
data: records.csv
model:
  traits: [weight]
  fixed: [sex]
  covariates: [age]
method: qtl
qtl: {cross: f2, genotypes: genotypes.csv, map: map.csv, error_rate: 0.01}
