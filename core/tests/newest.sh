#!/bin/sh
# Runs the gate that `make setup` built on the newest LangGraph, with the tests that lean on its
# private parts. Needs uv on the PATH. Arguments replace that choice of tests.
set -eu
cd "$(dirname "$0")"
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
uv venv --quiet "$environment"
uv pip install --quiet --python "$environment" --requirements ../pyproject.toml \
    --extra sqlite --extra postgres langchain deepagents langchain-mcp-adapters \
    pytest pytest-timeout hypothesis
(cd .. && pwd) >"$(echo "$environment"/lib/*/site-packages)/resumegate.pth"
uv pip list --quiet --python "$environment" | grep langgraph
[ $# -gt 0 ] || set -- middleware stores/test_gate_stores.py stores/test_gate_migration.py \
    graphs/test_gate_shapes.py graphs/test_gate_calls.py graphs/test_gate_identity.py \
    graphs/test_gate_doors.py graphs/test_gate_asking.py \
    faults/test_gate_rows.py -k 'not test_row or row_15 or row_16 or row_17'
"$environment/bin/python" -m pytest -q -p no:cacheprovider "$@"
