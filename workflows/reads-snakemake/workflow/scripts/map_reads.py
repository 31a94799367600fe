from pathlib import Path

words = Path(snakemake.input.reference).read_text().split()
reference = {name.removeprefix(">"): bases for name, bases in zip(words[::2], words[1::2], strict=True)}

with open(snakemake.output[0], "w") as hits:
    for read in Path(snakemake.input.reads).read_text().split():
        for name, bases in reference.items():
            if len(read) >= snakemake.params.shortest and read in bases:
                print(snakemake.wildcards.sample, name, bases.index(read), len(read), sep="\t", file=hits)
