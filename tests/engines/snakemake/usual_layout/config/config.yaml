samples: config/samples.tsv
threshold: 2
by_year: {2020: old}
