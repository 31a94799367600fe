rule long_reads:
    input:
        "resources/raw/{sample}.txt",
    output:
        "results/qc/{sample}.txt",
    shell:
        "awk 'length >= {config[shortest_read]}' {input} | wc -l > {output}"
