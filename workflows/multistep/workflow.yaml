stages:
  - name: numbers
    dependencies: [init]
    scheduler:
      scheduler_type: singlestep-stage
      parameters:
        count: {step: init, output: count}
        folder: "{workdir}"
      step: {$ref: "steps.yaml#/numbers"}

  - name: square
    dependencies: [numbers]
    scheduler:
      scheduler_type: multistep-stage
      parameters:
        number: {step: numbers, output: files}
        square: "{workdir}/square.txt"
      scatter: {method: zip, parameters: [number]}
      step: {$ref: "steps.yaml#/square"}

  - name: sum
    dependencies: [square]
    scheduler:
      scheduler_type: singlestep-stage
      parameters:
        squares: {stages: square, output: square}
        total: "{workdir}/total.txt"
      step: {$ref: "steps.yaml#/sum"}
