#!/usr/bin/env bash
# Builds the image's root in a throwaway folder, and starts it as REANA and as compose.yaml do.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin

if ((UID != 0)) || ! command -v debootstrap >/dev/null; then
    echo "This needs root and debootstrap: sudo apt-get install debootstrap && sudo make test-image" >&2
    exit 1
fi
folder=$(mktemp -d /var/tmp/job-controller-image-XXXXXX)
trap 'rm -rf --one-file-system "$folder"' EXIT
export IMAGE_ROOT=$folder/root

# debootstrap mounts /proc and /sys in the folder.
PYTHONPATH=tests unshare --mount .venv/bin/python -m reana.image_root "$IMAGE_ROOT"
# The controller binds 0.0.0.0:5000, so it and the labs get a network of their own.
unshare --net sh -c 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"' sh \
    .venv/bin/pytest tests/reana/image_checks.py "$@"
