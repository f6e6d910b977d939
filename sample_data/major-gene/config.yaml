# True values for muscle:
#   allele B   frequency 0.3, additive effect 3.0, dominance effect 1.0
#   variances  major gene 5.03, animal (polygenic) 1.5, residual 3.5
pedigree: pedigree.csv
data: records.csv
model:
  traits: [muscle]
  fixed: [herd*year, sex]
  random:
    animal: {relationship: pedigree}
  major_gene: {}   # or {genotypes: typed_sires.csv}
method: gibbs
