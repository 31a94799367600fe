#!/bin/bash
set -euo pipefail
count=$(cat "$1")
echo "$count $2 passed"
