from snakemake.shell import shell

log = snakemake.log_fmt_shell(stdout=False)
shell("wc {snakemake.params.extra} < {snakemake.input} > {snakemake.output} {log}")
