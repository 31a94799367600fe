import os
from pathlib import Path

from helper import twice
from snakemake.shell import shell

lines = Path(snakemake.input.text).read_text().splitlines()
facts = [twice(len(lines)), snakemake.wildcards.sample, snakemake.threads, os.environ["OMP_NUM_THREADS"]]
facts += [snakemake.params.word, snakemake.params.nested, snakemake.config, snakemake.rule]
facts += [Path(__file__).name, Path(snakemake.input.source).read_text()]
facts += [os.path.isdir(snakemake.resources.tmpdir), os.path.isdir(os.path.dirname(snakemake.params.scratch))]
Path(snakemake.output[0]).write_text(ascii(facts))
shell("echo {snakemake.wildcards.sample:q} > {snakemake.log:q}")
