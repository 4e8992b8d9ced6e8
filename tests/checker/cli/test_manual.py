import re

import typer

from reinproof import cli
from testkit.folders import ROOT

DOCS = ROOT / "docs"


def test_the_python_examples_run(project, capsys):
    project.write(
        "safety.rlspec", (project.folder / "safety.rlspec").read_text().replace("(horizon 6)", "(horizon 2)")
    )
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    exec("\n".join(examples), {})
    assert capsys.readouterr().out.startswith("certified ")


def test_every_command_and_option_is_in_the_manual():
    manual = "".join((DOCS / f"{page}.md").read_text() for page in ("commands", "auditing", "ci"))
    commands = typer.main.get_command(cli.app).commands
    flags = {
        flag
        for command in commands.values()
        for option in command.params
        for flag in option.opts
        if flag.startswith("--")
    }
    assert [
        name for name in [*commands, *flags] if f"`{name}" not in manual and f" {name} " not in manual
    ] == []
