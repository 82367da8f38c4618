"""`report --export`: trials.csv, LaTeX tables, and figures for a width in print."""

import csv
import itertools
import json
import re
import shutil
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import resumebench
from resumebench.analysis.drawing.panels import panels
from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.outputs import csv_text
from resumebench.analysis.report import export
from resumebench.analysis.report.latex import latex_table, latex_text
from resumebench.analysis.report.pages import figure_data
from resumebench.analysis.report.print_width import fit, inches_of
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize

RACE = Path(__file__).with_name("released-2") / "service-race"


def test_a_table_is_a_tabular_with_numbers_to_the_right():
    rows = [["[my_gate]", "1.5 (1.2–2.0)", Entry("held", note="5% & " + "x" * 30)]]
    assert latex_table(Table(["--gate", "p50 ×", "#"], rows), "One\nline").splitlines() == [
        "% One line",
        r"\begin{tabular}{lrp{16em}}",
        r"\toprule",
        r"-{}-gate & p50 $\times$ & \# \\",
        r"\midrule",
        rf"{{[}}my\_gate{{]}} & 1.5 (1.2–2.0) & held (5\% \& {'x' * 30}) \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@given(st.text("\\{}$&#^_%~[]* \n\r\0input"))
def test_no_text_becomes_a_command(text):
    ours = r"\\text(backslash|asciicircum|asciitilde)\{\}|\\[{}$&#_%]|\{[][*]\}"
    assert set(re.sub(ours, "", latex_text(text))) <= set("input ")


def test_pdflatex_knows_every_sign_that_a_report_uses():
    sources = Path(export.__file__).parents[1].rglob("*.py")
    signs = {sign for source in sources for sign in source.read_text(encoding="utf-8")}
    assert {s for s in latex_text("".join(signs)) if ord(s) > 255} <= set("–…†")


def test_a_header_is_no_formula():
    assert csv_text([{"=gate.py": 1}]) == "'=gate.py\n1\n"


def test_trials_csv_has_the_trials_and_no_formula(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_write_images", lambda *_: None)
    folder = shutil.copytree(RACE, tmp_path / "run")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["cells"] = [cell | {"gate": "=my_gate.py"} for cell in manifest["cells"]]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    export.export_run(folder, summarize(read_run(folder)))
    rows = list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))
    trials = resumebench.load(folder).trials
    assert list(rows[0]) == list(trials)
    assert [row["outcome"] for row in rows] == list(trials.outcome)
    assert {row["gate"] for row in rows} == {"'=my_gate.py"}
    assert (folder / "tables/cells.tex").read_text().count(r"\\") == 1 + len(manifest["cells"])


def test_a_width_has_a_unit():
    assert list(map(inches_of, ["127mm", "12.7 cm", "5in", "361.35pt"])) == pytest.approx([5] * 4)


@pytest.mark.parametrize("width", ["85", "", "0mm", "-85mm", "85in", "nanmm", "400px"])
def test_any_other_width_is_refused(width):
    with pytest.raises(resumebench.BadInput, match="such as 85mm"):
        inches_of(width)


@pytest.mark.parametrize("count", [1, 3, 5, 10, 12])
@pytest.mark.parametrize("width_px", [340, 413, 875])
def test_panels_stay_apart_and_under_their_headings(count, width_px):
    figure = figure_data(panels([f"gate <{n}>, 4 racers" for n in range(count)], "x", "y")[0])
    fit(figure, width_px)
    layout = figure["layout"]
    suffixes = ["", *range(2, count + 1)]
    boxes = [(layout[f"xaxis{n}"]["domain"], layout[f"yaxis{n}"]["domain"]) for n in suffixes]
    for one, other in itertools.combinations(boxes, 2):
        assert any(a[1] < b[0] or b[1] < a[0] for a, b in zip(one, other, strict=True))
    for n, ((left, right), (_, top)) in enumerate(boxes):
        heading = layout["annotations"][n]
        assert left < heading["x"] < right and heading["y"] == top
        assert f"&lt;{n}&gt;" in heading["text"]
        assert (right - left) * width_px > 140


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="exporting figures needs Chromium")
def test_figures_have_the_width_and_readable_text(cli, tmp_path):
    folder = shutil.copytree(RACE, tmp_path / "run")
    done = cli("report", folder, "--export", "--width", "3.5in")
    assert done.returncode == 0, done.stderr
    pdf, png, svg = ((folder / f"figures/gates.{f}").read_bytes() for f in ("pdf", "png", "svg"))
    assert float(re.search(rb"MediaBox \[0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.5 * 72, abs=2)
    assert struct.unpack(">I", png[16:20])[0] == pytest.approx(3.5 * 600, abs=1)
    pt_per_px = 3.5 * 72 / float(re.search(rb'viewBox="0 0 ([\d.]+)', svg)[1])
    assert min(map(float, re.findall(rb"font-size: ([\d.]+)px", svg))) * pt_per_px > 6.95
