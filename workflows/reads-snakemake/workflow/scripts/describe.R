hits <- read.delim(snakemake@input[[1]], header = FALSE, col.names = c("sample", "chromosome", "start", "length"))
line <- sprintf("%s: %d reads, %.1f bases on average", snakemake@wildcards$chromosome, nrow(hits), mean(hits$length))
writeLines(line, snakemake@output[[1]])
