cwlVersion: v1.2
class: CommandLineTool
baseCommand: [awk, "{ print $1 * $1 }"]
inputs:
  number:
    type: File
    inputBinding: {}
stdout: square.txt
outputs:
  square: stdout
