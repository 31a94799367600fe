"""Scripts such as sites put in the place of Slurm's commands."""

FEW_OPTIONS = {
    "squeue": """for word; do [[ $word != -* || $word =~ ^(-u|-o|--noheader)$ ]] ||
        { echo "usage: squeue [-u USER] [-o FORMAT] [--noheader]" >&2; exit 2; }; done; exec "$REAL" "$@" """,
    "sbatch": """(($# == 1)) || { echo "error: option $1 is not allowed here" >&2; exit 1; }
        exec "$REAL" "$@" """,
}
