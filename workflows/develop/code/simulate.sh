#!/bin/bash
# Writes so many megabytes of events, each one random byte.
set -euo pipefail
mkdir -p "$(dirname "$2")"
head -c "$(($1 * 1000000))" /dev/urandom > "$2"
