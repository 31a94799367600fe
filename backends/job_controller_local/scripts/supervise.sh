#!/bin/bash
# Runs one step, once, and records how it ended. It does not need the controller to stay alive.
#
#     supervise.sh PROCESSES.SH FOLDER LOG GRACE ENGINE CONTAINER PYTHON LOG_WRITER COMMAND...
#
# It leads a session of its own. Its standard input is FOLDER/lock, already locked: the step counts as alive
# while that is open, so nobody has to trust a process id. ENGINE is docker or podman, or empty.
# shellcheck source=job_controller/process/processes.sh
. "$1" || exit
folder=$2 log=$3 grace=$4 engine=$5 container=$6 python=$7 log_writer=$8
shift 8

# end_step TENTHS: fails if a process cannot be killed.
end_step() {
    # An engine's container outlives its client.
    [[ -z $engine ]] || "$engine" rm --force "$container" </dev/null >/dev/null 2>&1
    end_step_processes "$step" "$1"
    local status=$?
    rm -rf -- "$folder/input"
    return "$status"
}

# Opens descriptor 6 on a pipe. Were it the file itself, a step's `>/dev/stderr` would open that anew and empty it.
# The writer cuts the log before it fills the disk, and goes on reading, so the step gets no SIGPIPE.
open_log() {
    "$python" -I -S "$log_writer" "$log" <"$folder/output" &
    copier=$!
    exec 6>"$folder/output"
}

# Waits until all output is in the log. A process that was not found could keep the pipe open for ever.
close_log() {
    local deadline=$((SECONDS + grace))
    while kill -0 "$copier"; do
        ((SECONDS <= deadline)) || kill -KILL "$copier"
        sleep 0.01
    done
    wait "$copier" || : >"$folder/log-cut"
} 2>/dev/null

# A line on the pipe is a cancel. The end of the pipe means that the supervisor has been killed.
sample_until_cancel() {
    local pause=1 peak=0
    until read -r -u 7 -t "$pause"; do
        (($? > 128)) || return 1
        [[ -z $engine ]] || continue
        measure_step_memory
        # Appended, since this process is killed at any moment.
        ((resident_kib <= peak)) || { peak=$resident_kib && echo "$peak" >>"$folder/peaks"; }
        ((pause > 8)) || pause=$((pause + 1))
    done
}

guard_step() {
    if [[ -e $folder/cancelled ]] || sample_until_cancel; then
        signal_step TERM "$step"
        sleep "$grace"
    fi
    end_step 0
}

(set -o noclobber && echo "$$" >"$folder/started") || exit 1
[[ ! -e $folder/cancelled ]] || exit 0
open_log || exit 1
exec 8<>"$folder/control" || exit 1
exec 7<"$folder/control"

choose_process_tag
set -m
(take_process_tag && exec "$@") </dev/null >&6 2>&1 6>&- 7<&- 8>&- &
step=$!
exec 6>&-
guard_step <&0 8>&- &
guard=$!
set +m

wait "$step"
status=$?
# An engine's containers are not our children.
[[ -n $engine ]] || times >"$folder/times"
end_step 10 || { echo "These processes cannot be killed: ${process_names[*]}." >&2 && status=''; }
kill -KILL -- "-$guard" 2>/dev/null
wait "$guard" 2>/dev/null
close_log
[[ -z $left_running || -e $folder/cancelled ]] || echo "$left_running" >"$folder/left-running"
[[ -n $status ]] && echo "$status" >"$folder/exit.new" && mv -f -- "$folder/exit.new" "$folder/exit"
