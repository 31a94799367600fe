numbers:
  environment: &bash
    environment_type: docker-encapsulated
    image: docker.io/library/bash
    imagetag: "5"
  process:
    process_type: string-interpolated-cmd
    cmd: for n in $(seq {count}); do echo $n > "{folder}/$n.txt"; done
  publisher:
    publisher_type: fromglob-pub
    globexpression: "*.txt"
    outputkey: files

square:
  environment: *bash
  process:
    process_type: string-interpolated-cmd
    cmd: read -r n < "{number}" && echo $((n * n)) > "{square}"
  publisher:
    publisher_type: frompar-pub
    outputmap: {square: square}

sum:
  environment: *bash
  process:
    process_type: interpolated-script-cmd
    interpreter: bash
    script: |
      set -euo pipefail
      cat {squares} | awk '{{ total += $1 }} END {{ print total }}' > "{total}"
  publisher:
    publisher_type: frompar-pub
    outputmap: {total: total}
