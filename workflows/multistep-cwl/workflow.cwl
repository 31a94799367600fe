cwlVersion: v1.2
class: Workflow
requirements:
  ScatterFeatureRequirement: {}
  DockerRequirement:
    dockerPull: docker.io/library/bash:5

inputs:
  count: int
outputs:
  total:
    type: File
    outputSource: sum/total

steps:
  numbers:
    run: numbers.cwl
    in: {count: count}
    out: [files]
  square:
    run: square.cwl
    scatter: number
    in: {number: numbers/files}
    out: [square]
  sum:
    run: sum.cwl
    in: {squares: square/square}
    out: [total]
