rule count:
    input:
        "work/{sample}.lower",
    output:
        temp("work/{sample}.count"),
    group:
        "finish"
    shell:
        "wc -l < {input:q} > {output:q}"


rule final:
    input:
        "work/{sample}.count",
    output:
        "results/{sample}.final",
    group:
        "finish"
    shell:
        "sed 's/^/lines: /' {input:q} > {output:q}"


rule produce:
    output:
        pipe("work/stream"),
    shell:
        "seq 100000 > {output}"


rule consume:
    input:
        "work/stream",
    output:
        "results/piped.txt",
    shell:
        "tail -n 1 < {input} > {output}"
