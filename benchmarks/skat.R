# R's SKAT-O, for genetics.py: Rscript skat.R FOLDER. Each line of jobs.csv names a column
# of traits.csv and a file of genotypes. It writes the p-value and the CPU seconds of each,
# without the null model.
suppressMessages(library(SKAT))
setwd(commandArgs(TRUE)[1])
jobs <- read.csv("jobs.csv", colClasses = "character")
traits <- read.csv("traits.csv")
Z <- as.matrix(read.csv("covariates.csv"))
found <- NULL
last <- ""
for (k in seq_len(nrow(jobs))) {
  y <- traits[[jobs$trait[k]]]
  is_binary <- all(y %in% 0:1)
  if (jobs$trait[k] != last) {
    model <- SKAT_Null_Model(y ~ Z, out_type = if (is_binary) "D" else "C", Adjustment = FALSE)
    last <- jobs$trait[k]
  }
  G <- matrix(readBin(jobs$gene[k], "double", file.size(jobs$gene[k]) / 8), length(y))
  G[is.nan(G)] <- NA
  test <- if (is_binary) SKATBinary_Robust else SKAT
  start <- proc.time()
  p <- tryCatch(suppressWarnings(test(G, model, method = "SKATO"))$p.value, error = function(e) NA)
  found <- rbind(found, c(p, sum((proc.time() - start)[1:2])))
}
write.table(found, "found.csv", sep = ",", row.names = FALSE, col.names = FALSE, na = "nan")
