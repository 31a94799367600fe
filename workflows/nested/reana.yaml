# A multiplication table: a subworkflow for each row, a step for each cell, and a total of 180.
inputs:
  parameters:
    rows: [1, 2, 3]
    columns: [10, 20]
workflow:
  type: yadage
  file: workflow.yaml
outputs:
  files:
    - sum/total.txt
