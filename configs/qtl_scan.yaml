# A QTL scan of an F2 of 300 mice, typed at 110 markers. The true loci are in
# ../sample_data/f2/true_qtl.csv, and the peaks that are found go to qtl_peaks.csv.
data: ../sample_data/f2/records.csv
model:
  traits: [weight]
  fixed: [sex]
  covariates: [age]
method: qtl
qtl:
  cross: f2
  genotypes: ../sample_data/f2/genotypes.csv  # A, H and B, with - where there is no call
  map: ../sample_data/f2/map.csv              # marker, chr, cM
  error_rate: 0.01                            # the share of the calls that are wrong
  algorithm: haley-knott                      # much quicker than the default, em, and close to it here
  permutations: 1000                          # for genome-wide thresholds and P values
output: ../results/qtl_scan
