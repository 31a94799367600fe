# shellcheck shell=bash
# Measures a rule with nothing but bash and /proc. benchmarks.py turns the lines into Snakemake's format.

# benchmarked FILE COMMAND...
benchmarked() {
    local benchmark_file=$1 TIMEFORMAT='time %R %U %S'
    shift
    {
        {
            echo "$BASHPID"
            { time "$@" >&3 2>&4 3>&- 4>&-; } 2>>"$benchmark_file"
            local status=$?
            print_io "$BASHPID" >>"$benchmark_file" 2>/dev/null
            echo ended
            exit "$status"
        } | sample_memory >>"$benchmark_file" 2>/dev/null
        return "${PIPESTATUS[0]}"
    } 3>&1 4>&2
}

# A process's counts include those of the children that it has waited for.
print_io() {
    local name bytes
    while read -r name bytes; do
        case $name in read_bytes: | write_bytes:) echo "${name%:} $bytes" ;; esac
    done <"/proc/$1/io"
}

# Reads a process id, and samples its descendants until a second line comes. The pace is Snakemake's.
sample_memory() {
    local root pause=0.5 samples=0 rss vms uss pss
    read -r root
    while
        read -r -t "$pause" _
        (($? > 128))
    do
        rss=0 vms=0 uss=0 pss=0
        add_descendants "$root"
        ((rss == 0)) || echo "memory $rss $vms $uss $pss"
        ((++samples < 30)) || pause=30
    done
}

add_descendants() {
    local list child children name size
    for list in "/proc/$1"/task/*/children; do
        children=()
        read -r -a children <"$list"
        for child in "${children[@]}"; do
            while read -r name size _; do
                case $name in
                    Rss:) ((rss += size)) ;;
                    Pss:) ((pss += size)) ;;
                    Private_*) ((uss += size)) ;;
                esac
            done <"/proc/$child/smaps_rollup"
            while read -r name size _; do
                [[ $name != VmSize: ]] || ((vms += size))
            done <"/proc/$child/status"
            add_descendants "$child"
        done
    done
}
