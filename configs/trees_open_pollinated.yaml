# An open-pollinated progeny trial on three sites. Only the mothers are known.
pedigree:
  file: ../sample_data/trees/pedigree.csv
  selfing_rate: 0.1                # without it, sibs pass for half sibs and heritability is too high
data: ../sample_data/trees/records.csv
model:
  traits: [height]
  fixed: [site]
  random:
    tree: {column: animal, relationship: pedigree}
    block: {column: site*block, in_phenotypic_variance: false}
    site_family: {column: site*family}           # families rank differently by site
  residual: {by: site}
method: reml
inference: {intervals: true}                     # 95% profile intervals
output: ../results/trees_open_pollinated
