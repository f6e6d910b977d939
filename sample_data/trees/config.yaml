# True variances: animal 1.5, block 0.36, site_family 0.16, and residual 3, 4.5 and 2.
pedigree: {file: pedigree.csv, selfing_rate: 0.1}
data: records.csv
model:
  traits: [height]
  fixed: [site]
  random:
    animal: {relationship: pedigree}
    block: {column: site*block}
    site_family: {column: site*family}
  residual: {by: site}
method: reml
