multiply:
  environment: &bash
    environment_type: docker-encapsulated
    image: docker.io/library/bash
    imagetag: "5"
  process:
    process_type: string-interpolated-cmd
    cmd: echo $(({row} * {column})) > "{product}"
  publisher:
    publisher_type: frompar-pub
    outputmap: {product: product}

sum:
  environment: *bash
  process:
    process_type: interpolated-script-cmd
    interpreter: bash
    script: |
      set -euo pipefail
      cat {terms} | awk '{{ total += $1 }} END {{ print total }}' > "{total}"
  publisher:
    publisher_type: frompar-pub
    outputmap: {total: total}
