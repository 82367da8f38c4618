import re

import pytest

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.orchestrator.cli.printing import print_table

TABLE = Table(
    ["backend", "gate", "fault", "verdict"],
    [
        ["postgres", gate, fault, Entry("held", tone="held")]
        for gate in ("none", "resumegate")
        for fault in ("reply_lost_after_effect", "partition")
    ],
)


@pytest.mark.parametrize(
    ("columns", "first_line"),
    [(54, "backend gate fault verdict"), (53, "postgres"), (32, "postgres, no gate")],
)
def test_a_narrow_terminal_gets_headings_and_whole_names(monkeypatch, capsys, columns, first_line):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": str(columns)}.items():
        monkeypatch.setenv(name, value)
    print_table(TABLE, key_columns=3)
    shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert " ".join(shown.splitlines()[0].split()) == first_line
    assert (shown.count("reply_lost_after_effect"), shown.count("held")) == (2, 4)


def test_a_piped_table_has_a_line_for_each_row_and_no_padding(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setenv("COLUMNS", "20")
    print_table(TABLE, key_columns=3)
    assert [line[-4:] for line in capsys.readouterr().out.splitlines()[2:]] == ["held"] * 4
