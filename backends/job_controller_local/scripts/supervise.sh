#!/bin/bash
# Runs one step, once, and records how it ended. It does not need the controller to stay alive.
#
#     supervise.sh FOLDER LOG GRACE ENGINE CONTAINER COMMAND...
#
# It leads a session of its own. Its standard input is FOLDER/lock, already locked: the step counts as alive
# while that is open, so nobody has to trust a process id. ENGINE is docker or podman, or empty.
set -u
folder=$1 log=$2 grace=$3 engine=$4 container=$5
shift 5

# Programs such as timeout(1) leave the step's process group, but stay in the session.
signal_step() {
    local signal=$1 file line fields
    kill "-$signal" -- "-$step"
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        line=${line##*) }
        [[ $line == *" $$ "* ]] || continue
        read -r -a fields <<<"$line"
        [[ ${fields[3]} == "$$" ]] || continue
        case ${fields[2]} in
        "$$" | "$step" | "$guard") ;;
        *) kill "-$signal" -- "-${fields[2]}" ;;
        esac
    done
} 2>/dev/null

end_step() {
    signal_step KILL
    # An engine's container outlives its client.
    [[ -z $engine ]] || "$engine" rm --force "$container" </dev/null >/dev/null 2>&1
    rm -rf -- "$folder/input"
}

# Sets `total` to the resident memory of the step's processes, in KiB.
measure_memory() {
    local file line name amount
    total=0
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        # After the name and the state come the parent, the group and the session.
        line=${line##*) ? } && line=${line#* }
        [[ $line == *" $$ "* && $line =~ ^([0-9]+)\ $$\  ]] || continue
        case ${BASH_REMATCH[1]} in "$$" | "$guard") continue ;; esac
        while read -r name amount _; do
            [[ $name != VmRSS: ]] || total=$((total + amount))
        done <"${file}us"
    done
} 2>/dev/null

# A line on the pipe is a cancel. The end of the pipe means that the supervisor has been killed.
sample_until_cancel() {
    local pause=1 peak=0 total
    until read -r -u 7 -t "$pause"; do
        (($? > 128)) || return 1
        [[ -z $engine ]] || continue
        measure_memory
        # Appended, since this process is killed at any moment.
        ((total <= peak)) || { peak=$total && echo "$peak" >>"$folder/peaks"; }
        ((pause > 8)) || pause=$((pause + 1))
    done
}

guard_step() {
    guard=$(exec sh -c 'echo "$PPID"')
    if [[ -e $folder/cancelled ]] || sample_until_cancel; then
        signal_step TERM
        sleep "$grace"
    fi
    end_step
}

(set -o noclobber && echo "$$" >"$folder/started") || exit 1
[[ ! -e $folder/cancelled ]] || exit 0
exec 8<>"$folder/control" || exit 1
exec 7<"$folder/control"

set -m
"$@" </dev/null >>"$log" 2>&1 7<&- 8>&- &
step=$!
guard_step <&0 8>&- &
guard=$!
set +m

wait "$step"
status=$?
# An engine's containers are not our children.
[[ -n $engine ]] || times >"$folder/times"
kill -KILL -- "-$guard" 2>/dev/null
wait "$guard" 2>/dev/null
echo "$status" >"$folder/exit.new" && mv -f -- "$folder/exit.new" "$folder/exit"
end_step
