"""Results as JUnit XML, which CI systems display."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from reinproof_verify.output.escapes import printable, printable_lines
from reinproof_verify.output.status import Status

# `unknown` fails, as it does at the command line: a skipped test would show as green.
_TAGS = {Status.FAILED: "failure", Status.UNKNOWN: "failure", Status.ERROR: "error"}


@dataclass(frozen=True)
class Case:
    name: str
    status: Status
    kind: str
    text: str
    seconds: float = 0.0


def junit_xml(suite_name: str, cases: Sequence[Case]) -> bytes:
    tags = [_TAGS.get(case.status) for case in cases]
    totals = {
        "tests": str(len(cases)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, name=suite_name, skipped="0")
    for case, tag in zip(cases, tags, strict=True):
        # XML cannot hold most control characters, even as entities.
        name, text = printable(case.name), "\n".join(printable_lines(case.text))
        element = SubElement(suite, "testcase", name=name, classname=suite_name, time=f"{case.seconds:.3f}")
        if tag:
            SubElement(element, tag, type=case.kind, message=text.partition("\n")[0]).text = text
        else:
            SubElement(element, "system-out").text = text
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def unfinished_junit() -> bytes:
    return junit_xml("reinproof", [Case("reinproof", Status.ERROR, "error", "the command did not finish")])
