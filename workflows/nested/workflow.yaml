stages:
  - name: row
    dependencies: [init]
    scheduler:
      scheduler_type: multistep-stage
      parameters:
        row: {step: init, output: rows}
        columns: {step: init, output: columns}
      scatter: {method: zip, parameters: [row]}
      workflow: {$ref: row.yaml}

  - name: sum
    dependencies: [row]
    scheduler:
      scheduler_type: singlestep-stage
      parameters:
        terms: {stages: "row.[*].sum", output: total}
        total: "{workdir}/total.txt"
      step: {$ref: "steps.yaml#/sum"}
