# True curve: A = 560, B = 2.6 and K = 0.0045. True covariances of log_A, log_B, log_K:
#   animal    [[0.003], [0.00063, 0.00147], [-0.0021, 0.000588, 0.00588]]
#   pe        [[0.007], [0.00098, 0.00343], [-0.00392, 0.002058, 0.01372]]
#   residual  144
pedigree: pedigree.csv
data: records.csv
model:
  traits: [{name: weight, curve: {shape: gompertz, column: age, at: [200, 365, 730]}}]
  fixed: [herd*year, sex]
  random:
    animal: {relationship: pedigree}
method: reml
