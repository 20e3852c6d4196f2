"""A replay as JUnit XML and as Markdown, for CI."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from verdict.domain.replay import wording
from verdict.domain.replay.model import Replay
from verdict.domain.scores.planning import RunStatus

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!]|:(?=//)|(?<=www)\.")


def junit(replay: Replay) -> str:
    """One test for the result, and one for each metric. An inconclusive result is an error, and never a pass."""
    suite = Element("testsuite", name="verdict replay", timestamp=f"{replay.started_at:%Y-%m-%dT%H:%M:%S}")

    def case(name: str, said: str, outcome: str | None) -> None:
        element = SubElement(suite, "testcase", classname="verdict.replay", name=name)
        if outcome:
            SubElement(element, outcome, message=said.partition("\n")[0]).text = said
        else:
            SubElement(element, "system-out").text = said

    outcome = {"regression": "failure", "inconclusive": "error", "no_regression": None}[replay.result]
    case(
        "result",
        "\n".join([replay.summary, *_sides(replay), *wording.remarks(replay), *replay.warnings]),
        outcome,
    )
    for cell in replay.cells:
        failed = cell.severity == "alert" and replay.status is not RunStatus.FAILED
        case(
            cell.change[0],
            f"{wording.movement(cell)}: {wording.row(cell).evidence}",
            "failure" if failed else None,
        )
    for each in replay.untested:
        case(each.metric, each.reason, "skipped")
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counted.items()}
    root = Element("testsuites", {name: suite.attrib[name] for name in counted})
    root.append(suite)
    indent(root)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("\ufffd", tostring(root, "unicode")) + "\n"
    )


def markdown(replay: Replay) -> str:
    lines = [f"## Verdict replay: {wording.TITLES[replay.result].lower()}", "", _text(replay.summary), ""]
    lines += [f"- {_text(each)}" for each in _sides(replay)]
    if replay.cells:
        lines += ["", "| Metric | Original | Candidate | Evidence | Change |", "|---|--:|--:|---|---|"]
    for row in map(wording.row, replay.cells):
        cells = " | ".join(map(_text, (row.label, row.original, row.candidate, row.evidence)))
        lines.append(f"| {cells} | {f'**{row.grade}**' if row.grade else ''} |")
    if replay.differences:
        lines += [
            "",
            "How the answers changed:",
            "",
            *(f"- {_text(each.description)}" for each in replay.differences),
        ]
    for each in (*wording.remarks(replay), *replay.warnings):
        lines += ["", _text(each)]
    return "\n".join(lines) + "\n"


def _sides(replay: Replay) -> list[str]:
    named = {"Calls": replay.source, "Original": replay.original, "Candidate": replay.candidate}
    return [f"{name}: {text}" for name, text in named.items() if text]


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(_NOT_XML.sub("\ufffd", text).split()))
