rule map_reads:
    input:
        reads="resources/raw/{sample}.txt",
        reference=config["reference"],
    output:
        temp("results/mapped/{sample}.tsv"),
    params:
        shortest=config["shortest_read"],
    conda:
        "../envs/python.yaml"
    script:
        "../scripts/map_reads.py"


rule merge:
    input:
        expand("results/mapped/{sample}.tsv", sample=SAMPLES),
    output:
        "results/hits.tsv",
    shell:
        "cat {input} > {output}"


rule compress:
    input:
        "results/hits.tsv",
    output:
        "results/hits.tsv.gz",
    log:
        "logs/compress.log",
    threads: 2
    wrapper:
        "file:workflow/wrappers/pigz"
