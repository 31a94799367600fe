#!/usr/bin/env bash
# The image's `uwsgi`: the real one, with additions.ini read after REANA's own settings.
set -euo pipefail

folder=$(dirname "$(realpath "$0")")
# Only this account can enter the socket's folder, so the controller can believe the worker about a sender.
socket_folder=$(mktemp -d /tmp/job-controller-socket.XXXXXX)
export FLASK_RUN_HOST=unix://$socket_folder/http
# Engines poll hundreds of jobs at once. uWSGI queues 100, and refuses to start with more than the kernel allows.
backlog=$(cat /proc/sys/net/core/somaxconn 2>/dev/null) || backlog=100

exec pyuwsgi "$@" --ini "$folder/additions.ini" --listen "$backlog"
