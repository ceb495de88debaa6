"""JUnit XML: a test case for each cell."""

import re
from pathlib import Path
from xml.etree import ElementTree

from orchestrator.report.columns import caveats
from orchestrator.report.placement import placement_words
from orchestrator.report.words import KV_TOKENS, figure_text, located
from orchestrator.store.records import Summary

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _text(*parts: str | None) -> str:
    return _NOT_XML.sub("\ufffd", "\n".join(filter(None, parts)))


def junit(summary: Summary, problems: list[str]) -> str:
    name = _text(summary.playbook)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name)
    for cell in summary.cells:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=cell.id, time=f"{cell.seconds:.3f}")
        details = _text(located(cell) if cell.role else None, cell.reason, cell.root_cause, cell.folder)
        if cell.outcome == "skipped":
            ElementTree.SubElement(case, "skipped", message=_text(cell.reason))
        elif cell.unmet:
            tag = "error" if cell.outcome == "inconclusive" else "failure"
            message = _text("; ".join(cell.unmet) + (f" ({located(cell)})" if cell.role else ""))
            kind = "missed_limit" if cell.missed and cell.outcome == "pass" else cell.outcome
            ElementTree.SubElement(case, tag, type=kind, message=message).text = details
        said = []
        if not cell.unmet and cell.outcome not in ("pass", "skipped"):
            said += [cell.outcome + ("" if cell.trial else ", as expected"), details]
        if cell.role:
            said.append(f"roles: {placement_words(Path(summary.folder), cell)}")
        if cell.seek:
            said.append(cell.seek.text)
        if cell.id == summary.winner and summary.winner_text:
            said.append(summary.winner_text)
        for key in dict.fromkeys([*cell.limits, KV_TOKENS]):
            if value := figure_text(cell, key):
                said.append(f"{key}: {value}")
        said += [f"note: {text}" for text in caveats(cell)]
        if said:
            ElementTree.SubElement(case, "system-out").text = _text(*said)
    if problems:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name="test bed", time="0")
        ElementTree.SubElement(case, "error", message=_text(problems[0])).text = _text(*problems)
    for element in (root, suite):
        element.set("tests", str(len(suite)))
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
