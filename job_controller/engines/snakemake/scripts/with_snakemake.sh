# shellcheck shell=bash
# For rules whose work only Snakemake can do.

# with_snakemake WHAT CONTROLLERS_PYTHON SNAKEFILE ARGUMENT...
with_snakemake() {
    local what=$1 python=$2 snakefile=$3
    shift 3
    if [[ $snakefile == /* && ! -e $snakefile ]]; then
        echo "$what needs $snakefile, which is outside the folder that is sent with each job." \
            "Start Snakemake in a folder that holds the Snakefile, without --directory." >&2
        return 1
    elif command -v snakemake >/dev/null; then
        snakemake --snakefile "$snakefile" "$@"
    elif python3 -c 'import snakemake' 2>/dev/null; then
        python3 -m snakemake --snakefile "$snakefile" "$@"
    elif "$python" -c 'import snakemake' 2>/dev/null; then
        "$python" -m snakemake --snakefile "$snakefile" "$@"
    else
        echo "$what needs Snakemake where it runs, and there is none in its image or on the node." \
            "Give it a container: that has Snakemake 9, load one with envmodules:," \
            "or list the rule under localrules: to run it on your own machine." >&2
        return 127
    fi
}
