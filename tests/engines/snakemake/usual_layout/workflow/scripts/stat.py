from pathlib import Path

from helper import twice

job = globals()["snakemake"]
count = twice(len(Path(job.input[0]).read_text().splitlines()))
Path(job.output[0]).write_text(f"{count} {job.config['threshold']} {job.resources.mem_mb}\n")
