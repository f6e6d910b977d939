# R/qtl's seconds for a scan and its permutations, without its start-up and its reading.
# Usage: Rscript qtl_scan.R FOLDER TRAIT CODES METHOD PERMUTATIONS PROCESSES
# FOLDER holds a backcross as geneval reads it, and CODES are its two genotypes, as in A,H.
arguments <- commandArgs(TRUE)
suppressMessages(library(qtl))
read <- function(name) read.csv(file.path(arguments[1], name), check.names = FALSE)
records <- read("records.csv")
genotypes <- read("genotypes.csv")
map <- read("map.csv")
genotypes <- genotypes[match(records$id, genotypes$id), ]
codes <- strsplit(arguments[3], ",")[[1]]

chromosomes <- lapply(split(map, factor(map$chr, unique(map$chr))), function(own) {
  calls <- sapply(genotypes[own$marker], match, codes)
  # R/qtl needs markers to lie apart.
  positions <- setNames(own$cM + 1e-10 * (seq_len(nrow(own)) - 1), own$marker)
  structure(list(data = calls, map = positions), class = if (own$chr[1] == "X") "X" else "A")
})
pheno <- records[c(arguments[2], "sex")]
cross <- structure(list(geno = chromosomes, pheno = pheno), class = c("bc", "cross"))

set.seed(1)
seconds <- system.time({
  cross <- calc.genoprob(cross, step = 1, error.prob = 0.01)
  scan <- scanone(cross, method = arguments[4])
  maxima <- scanone(
    cross, method = arguments[4], n.perm = as.integer(arguments[5]),
    n.cluster = as.integer(arguments[6]), verbose = FALSE
  )
})[["elapsed"]]
cat(sprintf('{"seconds": %.3f, "lod": %.6f}\n', seconds, max(scan$lod)))
