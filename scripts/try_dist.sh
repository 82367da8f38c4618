#!/usr/bin/env bash
# Tries what `make dist` built as a user gets it, in fresh environments outside the checkout.
# Arguments choose among the parts; all run by default.
#
#   gate      with no compiler on the PATH: a gated graph and the command, from resumegate's wheel
#   bench     likewise, from resumebench's: a gated graph, the demo and a check
#   aarch64   a race behind the aarch64 gate under qemu-user; needs Debian's apt-get
#   git       pip install from the checkout's last commit; needs a compiler
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
here=$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE VIRTUAL_ENV
export RESUMEBENCH_CACHE=$work/cache

step() { printf '\n== %s\n' "$1"; }
wheel() { ls "$checkout/dist/$1"-*_"$2".whl; }
# Runs a program of an environment, with nothing on the PATH but that environment.
only() { PATH=$work/$1/bin "$work/$1/bin/$2" "${@:3}"; }

environment() {
  [ ! -d "$1" ] || return 0
  "$python" -m venv "$1"
  only "$1" pip install --quiet --no-compile --only-binary :all: "$2"
}

# The run in folder $1 paid more than once without the gate, and always once with it.
gate_held() {
  "$python" - "$1/summary.json" <<'PYTHON'
import json, sys
cells = json.load(open(sys.argv[1]))["cells"]
paid = {gate: {n for c in cells if c["gate"] == gate for n in c["emissions"]}
        for gate in ("none", "resumegate")}
assert max(paid["none"]) > 1 and paid["resumegate"] == {1}, paid
PYTHON
}

cat >shop.py <<'PYTHON'
import sqlite3
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from resumegate import AlreadyAnswered, gated

charged = []


class Order(TypedDict):
    cents: int


def charge(cents):
    charged.append(cents)


def pay(order):
    if interrupt("Pay?"):
        charge(order["cents"])


builder = StateGraph(Order).add_node(pay).add_edge(START, "pay")

if __name__ == "__main__":
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    app, run = gated(builder.compile(saver)), {"configurable": {"thread_id": "A-1"}}
    [question] = app.invoke({"cents": 500}, run)["__interrupt__"]
    app.invoke(Command(resume={question.id: True}), run)
    try:
        app.invoke(Command(resume={question.id: True}), run)
    except AlreadyAnswered:
        assert charged == [500], charged
        print("paid once, and refused the second answer")
    else:
        raise SystemExit("the second answer was taken")
PYTHON

try_gate() {
  step "the wheel of resumegate alone: a gated graph, and the command"
  environment gate "$(wheel resumegate "$here")[sqlite]"
  only gate python shop.py
  only gate resumegate ddl sqlite | grep -c 'CREATE TABLE'
}

try_bench() {
  step "the wheel of resumebench alone: a gated graph, and the demo"
  environment bench "$(wheel resumebench "$here")"
  only bench python shop.py
  only bench resumebench run demo --out demo
  gate_held demo
  test -s demo/report.html

  step "a check, which fails without the gate and passes with it"
  local status=0 check=(check shop.py:builder --input '{"cents": 500}' --effect shop:charge
    --set probe=race)
  only bench resumebench "${check[@]}" || status=$?
  test "$status" = 1
  environment gate "$(wheel resumegate "$here")[sqlite]"
  only bench resumebench "${check[@]}" --set gate=resumegate --python "$work/gate/bin/python"
}

try_aarch64() {
  step "the aarch64 wheel of resumegate: a race under qemu-user"
  environment bench "$(wheel resumebench "$here")"
  "$checkout/scripts/aarch64_python.sh" "$work/arm"
  local arm=$work/arm/python version
  version=$("$arm" -c 'import platform; print(platform.python_version())')
  only bench uv pip install --quiet --python "$python" --compile-bytecode --only-binary :all: \
    --python-version "$version" --python-platform aarch64-manylinux_2_28 \
    --target arm/usr/lib/python3/dist-packages "$(wheel resumegate aarch64)[sqlite,postgres]"
  "$arm" shop.py
  "$arm" -c 'import platform, resumegate._core as c; print(platform.machine(), c.__file__)'
  only bench resumebench run race --python "$arm" --out emulated --set gate=none,resumegate \
    --set racers=4 --set jitter_ms=0 --set node_ms=2000 --set reps=3
  gate_held emulated
}

try_git() {
  step "pip install from a git URL"
  environment bench "$(wheel resumebench "$here")"
  only bench pip uninstall --quiet --yes resumebench
  bench/bin/pip install --quiet --no-compile "git+file://$checkout"
  only bench python shop.py
  only bench resumebench doctor
  # Behind a name, older pips take no URL that lacks a host.
  bench/bin/pip install --quiet --no-compile "resumegate[sqlite] @ git+file://localhost$checkout#subdirectory=core"
  only bench python shop.py
  only bench resumegate ddl sqlite | grep -c 'CREATE TABLE'
}

[ $# -gt 0 ] || set -- gate bench aarch64 git
for part in "$@"; do
  case $part in
  gate | bench | aarch64 | git) "try_$part" ;;
  *) echo "Unknown part \"$part\". There are gate, bench, aarch64 and git." >&2 && exit 2 ;;
  esac
done
step "passed: $*"
