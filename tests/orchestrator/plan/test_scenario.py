import contextlib
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.stats.window_model import offsets_ms
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.race import RaceCell
from resumebench.orchestrator.plan.scenario import bundled, load_scenario, parse_scenario
from resumebench.orchestrator.plan.slots import plan

PLAIN = 'kind = "race"\ngate = ["none", "resumegate"]\nisolation = "fork"\nracers = [2, 4]\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, *settings):
        path = tmp_path / "mine.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(str(path), settings)

    return write_and_load


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("racer = 2", 'unknown key "racer". Did you mean "racers"?'),
        ('racers = "two"', '"racers" must be of type integer, not "two"'),
        ("racers = true", '"racers" must be of type integer'),
        ("racers = 0", '"racers" must be greater than or equal to 1'),
        ("racers = 513", '"racers" must be less than or equal to 512'),
        ("racers = [[2]]", '"racers" must be of type integer'),
        ("node_ms = -1", '"node_ms" must be greater than or equal to 0'),
        ("node_ms = nan", '"node_ms" must be'),
        ("lease_s = 0", '"lease_s" must be greater than 0'),
        ('gate = "resumegate"\nlease_s = 0.001', "shortest lease is 0.01 s"),
        ("jitter_ms = []", '"jitter_ms" is an empty list'),
        ("reps = 0", '"reps" must be one whole number'),
        ("reps = [1, 2]", '"reps" must be one whole number'),
        ('gate = "resumgate"', 'Did you mean "resumegate"?'),
        ('backend = "postgress"', 'Did you mean "postgres"?'),
        ('subject = "langraph"', 'Did you mean "langgraph"?'),
        ('subject = "langgraph==--index"', "not a package with a version"),
        ('subject = "nowhere.py"', "does not exist"),
        ('isolation = "cool"', 'Did you mean "cold"?'),
        ("racers = 2\nRacers = 3", "given twice"),
        ("[race]\nracers = 2", "a scenario is flat"),
        ("gate = none", "line 2"),
        (f"node_ms = {list(range(200))}\njitter_ms = {list(range(200))}", "the limit is 10,000"),
        ("reps = 1000000\nracers = [2, 3]", "the limit is 1,000,000"),
        pytest.param("#" * 1_000_001, "larger than the limit", id="a huge file"),
    ],
)
def test_a_wrong_scenario_names_the_file_and_the_cause(load, line, said):
    with pytest.raises(BadInput, match=r"mine\.toml") as raised:
        load(f'kind = "race"\n{line}\n')
    assert said in str(raised.value)


def test_the_command_exits_2_before_anything_starts(cli, tmp_path):
    result = cli("run", "race", "--set", "racer=2")
    assert result.returncode == 2
    assert result.stderr.startswith('race.toml, --set: unknown key "racer". Did you mean "racers"?')
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.upper(),
        PLAIN.replace("[2, 4]", "[2, 4, 2]"),
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(load, saved):
    assert load(saved) == load(PLAIN)


def test_set_overrides_the_file(load):
    scenario = load(PLAIN, "Racers=3,5", "gate=none", "reps=2", "subject=LangGraph==1.2.9")
    assert [(cell.racers, cell.gate) for cell in scenario.cells] == [(3, "none"), (5, "none")]
    assert (scenario.reps, scenario.cells[0].subject) == (2, "langgraph==1.2.9")


@pytest.mark.parametrize("name", bundled())
def test_every_bundled_scenario_loads(name):
    assert load_scenario(name).cells


scalars = st.one_of(st.integers(), st.floats(), st.booleans(), st.text(max_size=8))
keys = st.sampled_from([*RaceCell.model_fields, "kind", "reps", "seed"]) | st.text(max_size=5)


@given(st.dictionaries(keys, scalars | st.lists(scalars, max_size=3), max_size=3))
def test_any_table_is_taken_or_refused_as_bad_input(table):
    with contextlib.suppress(BadInput):
        assert json.dumps(parse_scenario({"kind": "race", **table}, "x", "x").values())


@given(st.lists(st.sets(st.integers(1, 99), min_size=1, max_size=4), min_size=3, max_size=3))
def test_cells_are_the_product_of_the_lists(lists):
    table = dict(zip(["racers", "node_ms", "jitter_ms"], map(list, lists), strict=True))
    cells = parse_scenario({"kind": "race", **table}, "x", "x").cells
    assert len(set(cells)) == math.prod(map(len, lists))


def test_every_round_of_the_plan_holds_each_arm_once_in_a_new_order():
    cells = [RaceCell(racers=racers) for racers in range(1, 9)]
    order = [slot.index for slot in plan(cells, reps=3, seed=0)]
    rounds = [order[start : start + 8] for start in (0, 8, 16)]
    assert all(sorted(one) == list(range(8)) for one in rounds)
    assert len(set(map(tuple, rounds))) == 3


def test_offsets_follow_the_documented_formula():
    assert offsets_ms(0, 0, 2, 25) == pytest.approx([21.110546, 3.359106])
    assert offsets_ms(0, 1, 1, 25) == pytest.approx([19.433916])


def test_no_two_seeds_or_repetitions_share_an_offset():
    seeds = (0, 1, 2, 3, 11, 1000, 1001)
    drawn = [ms for seed in seeds for rep in range(12) for ms in offsets_ms(seed, rep, 4, 25)]
    assert len(set(drawn)) == len(drawn) and 0 <= min(drawn) < 1 < 24 < max(drawn) <= 25
    assert offsets_ms(7, 3, 4, 25)[:2] == offsets_ms(7, 3, 2, 25)
