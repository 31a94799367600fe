# shellcheck shell=bash

# find_python CONDITION COMPLAINT PROGRAM...
# Sets rule_python to the first of the programs whose version meets the condition.
find_python() {
    local condition=$1 complaint=$2
    shift 2
    export rule_python
    for rule_python; do
        "$rule_python" -S -c "import sys; sys.exit(not sys.version_info[:2] $condition)" 2>/dev/null && return
    done
    echo "$complaint" >&2
    return 127
}
