# Counts the lines of an input file, and keeps the most common.
inputs:
  files:
    - data/particles.txt
  parameters:
    source: data/particles.txt
    top: 2
workflow:
  type: serial
  specification:
    steps:
      - name: count
        environment: docker.io/library/bash:5
        commands:
          - mkdir -p results
          - sort "${source}" | uniq -c | awk '{ print $$1, $$2 }' > results/counts.txt
      - name: rank
        environment: docker.io/library/bash:5
        commands:
          - sort -rn results/counts.txt | head -n ${top} > results/top.txt
outputs:
  files:
    - results/top.txt
