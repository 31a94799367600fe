#!/bin/bash
# Counts the events that are digits.
set -euo pipefail
LC_ALL=C tr -cd 0-9 < "$1" | wc -c
