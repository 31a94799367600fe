WORD = "inner"


rule script:
    output:
        "results/inner.py",
    script:
        "scripts/genome.py"


rule block:
    output:
        "results/inner.run",
    run:
        shell("echo {config[genome]} {WORD} > {output}")
