rule check:
    input:
        "resources/A.txt",
    output:
        ensure("results/qc", non_empty=True),
    shell:
        "head -n 1 {input} > {output}"
