from snakemake.shell import shell

log = snakemake.log_fmt_shell(stdout=False)
shell("pigz --no-name --no-time -p {snakemake.threads} -c {snakemake.input:q} > {snakemake.output:q} {log}")
