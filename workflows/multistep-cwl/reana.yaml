# Writes the numbers 1 to 6, squares each in a step of its own, and sums the squares to 91.
inputs:
  parameters:
    input: job.yml
workflow:
  type: cwl
  file: workflow.cwl
outputs:
  files:
    - outputs/total.txt
