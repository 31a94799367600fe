#!/bin/bash
# floor.sh loop|array|chain IMAGE COMMAND COUNT: submits steps 1 to COUNT, which write in the current folder.
# floor.sh step IMAGE COMMAND [NUMBER]: is one such job. COMMAND finds the step's number in $1.
set -eu
way=$1 image=$2 command=$3

case $way in
  step)
    exec apptainer exec --contain -B "$PWD:/step" --pwd /step "$image" \
      bash -c "$command" step "${4:-$SLURM_ARRAY_TASK_ID}"
    ;;
  array)
    sbatch --quiet --array="1-$4" "$0" step "$image" "$command"
    ;;
  loop | chain)
    for ((number = 1; number <= $4; number++)); do
      sbatch --quiet "$0" step "$image" "$command" "$number"
      [[ $way == loop ]] || until [[ -s result-$number.txt ]]; do sleep 0.01; done
    done
    ;;
esac
