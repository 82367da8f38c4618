"""The clients of MCP and A2A, each in the environment that has its library."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.hosts.environments import Environment
from resumebench.scenarios.service.clients.other_arguments import altered, places_in
from resumebench.scenarios.service.clients.protocol import Run
from resumebench.scenarios.service.description import LIBRARIES, PACKAGES
from resumebench.scenarios.service.placeholders import fill_json

HERE = Path(__file__).parent
LEAVES = st.booleans() | st.integers() | st.sampled_from(["", "eur", "{run}", "for {uuid}", None])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", LIBRARIES)
def test_a_client_keeps_to_its_specification_and_explains_odd_replies(protocol, python_of):
    python = python_of(Environment((*PACKAGES, *LIBRARIES[protocol])))
    env = {"PYTHONPATH": str(HERE.parents[1] / "src"), "OTEL_SDK_DISABLED": "true"}
    command = [python, HERE / "on_the_wire.py", protocol]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def at(value, place):
    return at(value[place[0]], place[1:]) if place else json.dumps(value)


@given(VALUES)
def test_each_number_changes_its_own_argument_and_no_other(value):
    template, run = {"value": value}, Run("c1r0-1-abcd", {})
    sent, places = fill_json(template, run.values()), list(places_in(template))
    for number, place in enumerate(places):
        other = altered(template, sent, number, run)
        assert [one for one in places if at(other, one) != at(sent, one)] == [place]
        assert run.id not in at(other, place) and run.uuid not in at(other, place)
