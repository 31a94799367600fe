cwlVersion: v1.2
class: CommandLineTool
baseCommand: [awk, "{ total += $1 } END { print total }"]
inputs:
  squares:
    type: File[]
    inputBinding: {}
stdout: total.txt
outputs:
  total: stdout
