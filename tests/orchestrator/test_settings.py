from resumebench.orchestrator.settings import settings_of


def test_a_comma_separates_values_unless_it_is_in_quotes():
    typed = ['probe=["consent: model down, no to all", "race"]', "racers=2, 4,", 'name="a, b"']
    assert settings_of(typed) == {
        "probe": ["consent: model down, no to all", "race"],
        "racers": [2, 4],
        "name": "a, b",
    }
