cwlVersion: v1.2
class: CommandLineTool
baseCommand: [bash, -c, 'for n in `seq $0`; do echo $n > $n.txt; done']
inputs:
  count:
    type: int
    inputBinding: {}
outputs:
  files:
    type: File[]
    outputBinding:
      glob: "*.txt"
