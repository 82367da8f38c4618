#!/bin/sh
# Runs the cross-host experiment on two containers. Arguments go to `resumebench run`.
set -eu

here=$(dirname "$0")
have() { docker image inspect "$1" >/dev/null 2>&1; }

# Without an engine, resumebench itself says what to do.
if [ -z "${RESUMEBENCH_IMAGE:-}" ] && docker version >/dev/null 2>&1; then
    have python:3.12-slim || have resumebench-base || docker pull --quiet python:3.12-slim >&2 ||
        "$here/base_image.sh"
fi
exec "$here/../.venv/bin/resumebench" run cross-host "$@"
