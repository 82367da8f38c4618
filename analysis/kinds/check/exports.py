"""A check's result for CI: JUnit XML, and a summary in Markdown."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from resumebench.analysis.drawing.section import Table
from resumebench.analysis.kinds.check.findings import as_text
from resumebench.analysis.kinds.check.tables import families_table, findings_table
from resumebench.analysis.kinds.check.verdict import JudgedCheck
from resumebench.analysis.outputs import markdown_table, markdown_text

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# An inconclusive probe has not passed, so it must not look merely skipped.
_TAGS = {"violated": "failure", "inconclusive": "error", "unsupported": "skipped"}


def junit(
    summary: JudgedCheck, folder: Path, failures: Sequence[str] = (), replay_options: str = ""
) -> str:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="resumebench check")
    if summary.unconfined:
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="unconfined", value="true")
    keys = summary.arm_keys
    for cell in summary.cells:
        name = str(cell.probe) + (f" [{cell.label(keys)}]" if keys else "")
        case = ElementTree.SubElement(suite, "testcase", classname=cell.target, name=name)
        if cell.verdict in _TAGS:
            found = summary.findings_in(cell)
            verdict, why = summary.standing(cell)
            detail = ElementTree.SubElement(case, _TAGS.get(verdict, "skipped"), message=why)
            detail.text = "\n\n".join(as_text(finding, folder, replay_options) for finding in found)
    for failure in failures:
        case = ElementTree.SubElement(suite, "testcase", classname="resumebench", name="instrument")
        ElementTree.SubElement(case, "error", message=failure)
    suite.set("tests", str(len(suite.findall("testcase"))))
    if told := summary.own_warnings():
        ElementTree.SubElement(suite, "system-out").text = "\n".join(told)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(suites, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def markdown(summary: JudgedCheck, folder: Path, replay_options: str = "") -> str:
    verdict = f"**{summary.verdict.capitalize()}.** {markdown_text(summary.conclusion)}"
    lines = ["## resumebench check", "", verdict, ""]
    lines += _table(findings_table(summary)) if summary.findings else []
    lines += [f"{markdown_text(text)}\n" for text in summary.doubts()]
    lines += [f"Warning: {markdown_text(text)}\n" for text in summary.warnings]
    for finding in summary.findings:
        text = as_text(finding, folder, replay_options)
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
        title = f"<details><summary>{html.escape(' '.join(finding.id.split()))}</summary>"
        lines += [title, "", f"{fence}text", text, fence, "", "</details>", ""]
    lines += _table(families_table(summary))
    lines += [f"Note: {markdown_text(text)}\n" for text in summary.notes]
    lines += ["Not tested:", "", *(f"- {markdown_text(text)}" for text in summary.not_tested), ""]
    return "\n".join(lines)


def _table(table: Table) -> list[str]:
    rows = ([markdown_text(str(field)) for field in row] for row in table.rows)
    return [*markdown_table(table.headers, rows), ""]
