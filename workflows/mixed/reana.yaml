# The multistep example, with the squares on Slurm and the other steps on Kubernetes.
inputs:
  parameters:
    count: 6
workflow:
  type: yadage
  file: workflow.yaml
outputs:
  files:
    - sum/total.txt
