"""Markup and terminal escapes in specs, file names, key comments and certificates stay text."""

from xml.etree import ElementTree

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reinproof.output.escapes import markdown_code
from reinproof_verify.keys import read_public_keys
from reinproof_verify.output.escapes import printable
from testkit.projects import query, resign
from tests.checker.cli.pages import Page

HOSTILE = "<img src=x onerror=f()>]]>&amp;[red]`|@all [a](b){{7*7}}\x1b[2J\x9b\x07\u202e"
NAME = f"{HOSTILE}\ncertified \udcff"
SUM = ("--network", "sum.onnx")


def assert_is_text(*outputs):
    for output in outputs:
        assert output.replace("\n", "").isprintable()
    assert printable(HOSTILE) in "".join(outputs)


@pytest.fixture
def hostile(project, run, keys):
    """A certificate with a hostile name, spec, model name, assumption and key comment."""
    project.write(f"{NAME}.vnnlib", f"; {HOSTILE}\n{query(3)}")
    line = read_public_keys(keys.public)[0].public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    project.write("ssh.pub", f"{line} {HOSTILE}\n")
    ran = run("check", f"{NAME}.vnnlib", *SUM, "--key", keys.private, "--junit", "j.xml")
    assert ran.status == 0
    assert_is_text(ran.out, ran.err)
    assert sum(line.startswith("certified") for line in ran.out.splitlines()) == 1
    return project.folder / f"{NAME}.cert.json"


def forge(statement):
    statement["predicate"]["assumptions"].append(HOSTILE)
    statement["subject"][0]["name"] = HOSTILE


def test_terminal_and_xml(hostile, project, run, keys):
    assert ElementTree.parse("j.xml").find(".//testcase").get("name") == printable(f"{NAME}.vnnlib")
    project.write("bad.rlspec", f'(spec-version <1.0>) (declare-environment {HOSTILE} "{HOSTILE}")')
    commands = [
        ("check", "bad.rlspec", NAME, "--junit", "j.xml"),
        ("lint", NAME),
        ("show", hostile),
        ("verify", hostile, "--trust", "ssh.pub"),
        ("keygen", NAME),
    ]
    for is_forged in (False, True):
        for command in commands:
            ran = run(*command)
            assert_is_text(ran.out, ran.err)
        assert run("verify", hostile, "--trust", "ssh.pub", "--json").objects[0]["valid"] is not is_forged
        resign(hostile, keys.private, forge)
    assert len(ElementTree.parse("j.xml").findall(".//error")) == 2
    assert "\x1b" not in run("check", "x", f"--{HOSTILE}").err


def test_html(hostile, project, run, keys):
    resign(hostile, keys.private, forge)
    for trust in ((), ("--trust", "ssh.pub")):
        run("report", hostile, hostile, *trust)
        html = (project.folder / "report.html").read_text()
        page = Page(html)
        assert_is_text(page.text)
        assert page.text.count(printable(HOSTILE)) >= 10
        assert not [tag for tag, _ in page.tags if tag in ("img", "script")]


def test_markdown_and_the_table(hostile, project, run):
    ran = run(
        "regress", f"{NAME}.vnnlib", *SUM, "--baseline", HOSTILE, "--trust", "ssh.pub", "--markdown", "s.md"
    )
    assert_is_text(ran.out, ran.err)
    page = Page(MarkdownIt("commonmark").enable("table").render((project.folder / "s.md").read_text()))
    tags = [tag for tag, _ in page.tags]
    assert set(tags) == {"h3", "table", "thead", "tbody", "tr", "th", "td", "code", "strong", "ul", "li"}
    assert tags.count("td") == 4
    assert "<img src=x onerror=f()>]]>&amp;[red]`" in page.text


def test_pytest(project, run_pytest):
    project.write("bad.rlspec", f'(spec-version <1.0>) (declare-environment "{HOSTILE}") ({HOSTILE})')
    project.write(f"{HOSTILE}.rlspec", "(")
    assert_is_text(run_pytest("--rlspec", "--color=no", "-v").out)


@given(st.text(alphabet="`|\\<>*_[]() \n&#a", min_size=1).filter(str.strip))
def test_a_code_span_holds_any_text(text):
    (span,) = MarkdownIt().parseInline(markdown_code(text))[0].children
    assert (span.type, span.content) == ("code_inline", printable(text).replace("|", r"\x7c"))
