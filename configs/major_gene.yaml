# Is there a major gene for muscle depth, and who carries it? No markers are needed.
pedigree: ../sample_data/major-gene/pedigree.csv
data: ../sample_data/major-gene/records.csv
model:
  traits: [muscle]
  fixed: [herd*year, sex]
  random:
    animal: {relationship: pedigree}   # the polygenes
  major_gene:                          # all its keys are optional
    action: free                       # or additive, dominant, recessive
    prior: {present: 0.5, frequency: [1, 1]}
    # genotypes: ../sample_data/major-gene/typed_sires.csv   # if some animals are typed
method: gibbs
output: ../results/major_gene
