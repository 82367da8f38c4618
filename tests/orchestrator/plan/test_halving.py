"""The search of `bisect`, on made-up rows of releases."""

import math

from hypothesis import given
from hypothesis import strategies as st

from resumebench.orchestrator.plan.halving import narrow


def search(inner):
    answers, asked = [False, *inner, True], []
    before, after = narrow(len(answers), lambda place: asked.append(place) or answers[place])
    assert len(set(asked)) == len(asked) and not {0, len(answers) - 1} & set(asked)
    assert set(range(before + 1, after)) <= set(asked)
    return answers, before, after, asked


@given(st.lists(st.sampled_from([False, True, None]), max_size=60))
def test_it_ends_at_a_real_change_with_only_skips_inside(inner):
    answers, before, after, _ = search(inner)
    assert answers[before : after + 1] == [False, *[None] * (after - before - 1), True]


@given(st.integers(0, 200), st.integers(0, 200), st.sets(st.integers(0, 400)))
def test_one_change_is_found_as_closely_as_the_skips_allow(old, new, broken):
    inner = [None if place in broken else place >= old for place in range(old + new)]
    answers, before, after, _ = search(inner)
    assert before == max(place for place, answer in enumerate(answers) if answer is False)
    assert after == answers.index(True)


@given(st.integers(0, 500), st.integers(0, 500))
def test_without_skips_each_try_halves_the_range(old, new):
    *_, asked = search([False] * old + [True] * new)
    assert len(asked) <= math.ceil(math.log2(old + new + 1))


def test_a_long_row_of_broken_releases_is_not_walked_through():
    _, before, after, asked = search([False] * 5 + [True] * 25 + [None] * 40 + [True] * 30)
    assert (before, after) == (5, 6) and len(asked) < 10
