#!/usr/bin/env bash
# Builds the image's root in a throwaway folder, and starts it as REANA and as compose.yaml do.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/lab/installing.sh
source tests/lab/installing.sh

((UID == 0)) || die "This needs root: sudo make test-image"
package_of=([debootstrap]=debootstrap [pgrep]=procps)
(
    lock_cache
    install_packages
)
folder=$(mktemp -d /var/tmp/job-controller-image-XXXXXX)
trap 'rm -rf --one-file-system "$folder"' EXIT
export IMAGE_ROOT=$folder/root

# debootstrap mounts /proc and /sys in the folder.
PYTHONPATH=tests unshare --mount .venv/bin/python -m reana.image_root "$IMAGE_ROOT"
# The controller binds 0.0.0.0:5000, so it and the labs get a network of their own.
unshare --net sh -c 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"' sh \
    .venv/bin/pytest tests/reana/image_checks.py "$@"
