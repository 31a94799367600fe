# A large intermediate and a tiny output. docs/guides/resuming.md walks through a day of work on it.
inputs:
  directories:
    - code
  parameters:
    megabytes: 200
    unit: events
workflow:
  type: serial
  specification:
    steps:
      - name: simulate
        environment: docker.io/library/bash:5
        commands:
          - bash code/simulate.sh ${megabytes} data/events.bin
      - name: select
        environment: docker.io/library/bash:5
        commands:
          - bash code/select.sh data/events.bin > selected.txt
      - name: report
        environment: docker.io/library/bash:5
        commands:
          - bash code/report.sh selected.txt "${unit}" > report.txt
outputs:
  files:
    - report.txt
