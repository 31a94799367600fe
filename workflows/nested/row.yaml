stages:
  - name: cell
    dependencies: [init]
    scheduler:
      scheduler_type: multistep-stage
      parameters:
        row: {step: init, output: row}
        column: {step: init, output: columns}
        product: "{workdir}/product.txt"
      scatter: {method: zip, parameters: [column]}
      step: {$ref: "steps.yaml#/multiply"}

  - name: sum
    dependencies: [cell]
    scheduler:
      scheduler_type: singlestep-stage
      parameters:
        terms: {stages: cell, output: product}
        total: "{workdir}/total.txt"
      step: {$ref: "steps.yaml#/sum"}
