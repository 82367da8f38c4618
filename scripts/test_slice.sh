#!/usr/bin/env bash
# Runs a quick slice of the tests in an environment of its own, on the gate that `make setup` built.
#
#   test_slice.sh PYTHON pinned|lowest [PYTEST ARGUMENT...]
#
# `lowest` takes the oldest release that each dependency's bound allows. Arguments replace the slice.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 versions=$2
shift 2
uv=${UV:-uv}
unset PYTHONDONTWRITEBYTECODE
export UV_COMPILE_BYTECODE=0 # the slice imports a small part of what is installed
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT

case $versions in
pinned) choice=(--group pins) ;;
lowest) choice=(--resolution lowest-direct) ;;
*) echo "Unknown versions \"$versions\". There are pinned and lowest." >&2 && exit 2 ;;
esac
"$uv" venv --quiet --python "$python" "$environment"
mapfile -t tools < <(grep -oE '(pytest|pytest-timeout|hypothesis)==[0-9.]+' pyproject.toml)
HATCH_BUILD_NO_HOOKS=1 "$uv" pip install --quiet --python "$environment" "${choice[@]}" \
  --editable . "${tools[@]}"

# A check with its races and report, the gate on each saver, the HTTP clients, and hosts.
[ $# -gt 0 ] || set -- --no-skips -k "not pgbouncer and not many_processes" \
  tests/test_annotations.py \
  core/tests/stores/test_gate_stores.py \
  tests/scenarios/service/test_service_clients.py \
  tests/hosts/test_hosts_file.py::test_a_wrong_file_is_refused_with_its_cause
"$environment/bin/python" -m pytest -q -p no:cacheprovider "$@"
