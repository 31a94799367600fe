# Writes the numbers 1 to 6, squares each in a step of its own, and sums the squares to 91.
inputs:
  parameters:
    count: 6
workflow:
  type: snakemake
  file: Snakefile
outputs:
  files:
    - sum/total.txt
