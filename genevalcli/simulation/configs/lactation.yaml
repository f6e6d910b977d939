# True curve: a = 17, b = 0.22 and c = 0.0042. True covariances of log_a, b, c:
#   animal    [[0.02028], [-0.003822, 0.00147], [-4.056e-05, 1.911e-05, 5.07e-07]]
#   pe        [[0.04732], [-0.01019, 0.00343], [-0.0001183, 4.459e-05, 1.183e-06]]
#   residual  3.24
pedigree: pedigree.csv
data: records.csv
model:
  traits: [{name: milk, curve: {shape: wood, column: dim, at: [60, 250]}}]
  fixed: [herd*year, {term: month, traits: [milk]}]
  random:
    animal: {relationship: pedigree}
method: reml
