# Two minutes of training in a queue of one minute. docs/guides/steps.md explains it.
inputs:
  directories:
    - code
  parameters:
    epochs: 120
    seconds: 1
workflow:
  type: serial
  specification:
    steps:
      - name: train
        environment: docker.io/library/bash:5
        slurm_time: 1
        continue_from: [checkpoint, metrics.csv]
        commands:
          - bash code/train.sh ${epochs} ${seconds}
outputs:
  files:
    - model.txt
    - metrics.csv
