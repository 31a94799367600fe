#!/usr/bin/env bash
# Unpacks the one image that stands in for all those of CWL's conformance tests.
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/installing.sh"

lock_cache
image=$cache/cwl-image
unpack_debian trixie "$image" python3 python-is-python3 mawk bzip2
mkdir -p "$image"/{dev,home,proc,root,sys,tmp,var/tmp}
touch "$image"/etc/{passwd,group}
