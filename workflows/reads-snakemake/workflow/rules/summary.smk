# Which chromosomes have reads is known only now.
checkpoint split:
    input:
        "results/hits.tsv",
    output:
        directory("results/chromosomes"),
    shell:
        """mkdir {output}; awk '{{ print > ("{output}/" $2 ".tsv") }}' {input}"""


rule describe:
    input:
        "results/chromosomes/{chromosome}.tsv",
    output:
        "results/lengths/{chromosome}.txt",
    conda:
        "../envs/r.yaml"
    script:
        "../scripts/describe.R"


def descriptions(wildcards):
    folder = checkpoints.split.get().output[0]
    names = glob_wildcards(f"{folder}/{{name}}.tsv").name
    return expand("results/lengths/{name}.txt", name=sorted(names))


rule summarize:
    input:
        descriptions,
    output:
        "results/summary.md",
    run:
        lines = [f"# Reads of {', '.join(SAMPLES)}, from {config['shortest_read']} bases\n"]
        lines += [f"- {Path(path).read_text()}" for path in input]
        Path(output[0]).write_text("".join(lines))
