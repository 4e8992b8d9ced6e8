import re
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
import typer

import reinproof
from reinproof import cli
from reinproof.commands.authoring.sb3.export import export_actor
from testkit.folders import ROOT
from testkit.projects import BALANCING, SAFETY

DOCS = ROOT / "docs"


def test_the_python_examples_run(project, capsys):
    project.write(
        "safety.rlspec", (project.folder / "safety.rlspec").read_text().replace("(horizon 6)", "(horizon 2)")
    )
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    exec("\n".join(examples), {})
    assert capsys.readouterr().out.startswith("certified ")


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(
        (DOCS / f"{page}.md").read_text() for page in ("commands", "auditing", "debugging", "ci", "vnncomp")
    )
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


def test_the_readmes_path_leads_from_a_checkpoint_to_a_verified_certificate(project, run):
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": []})
    agent.policy.action_net.weight.data[:] = agent.policy.action_net.weight.new([[0, 0, 0, 0], BALANCING])
    agent.save("agent.zip")
    block = (ROOT / "README.md").read_text().partition("For your own policy")[2].split("```")[1]
    commands = [
        shlex.split(line, comments=True)[1:] for line in block.splitlines() if line.startswith("reinproof")
    ]
    said = {words[0]: run(*words) for words in commands}
    assert [ran.status for ran in said.values()] == [0] * len(commands)
    assert "valid, certified" in said["verify"].out
    for ran in (said["lint"], said["check"], said["verify"], run("show", "agent.cert.json")):
        assert re.search(r"compared with its agent on [\d,]+ recorded steps", ran.out)


def test_the_example_of_record_gives_a_reference(project):
    [example] = re.findall(r"```python\n(.*?)```", (DOCS / "agents.md").read_text(), re.DOTALL)
    exec(example, {})
    spec = project.write("own.rlspec", f'{SAFETY}(declare-reference "agent.npz")')
    assert "ok" in [it.level for it in reinproof.lint(spec).findings if it.topic == "reference"]


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_the_example_of_hardening_loads_a_models_weights_into_an_agent(project, algorithm):
    import stable_baselines3

    trained, agent = (
        getattr(stable_baselines3, algorithm)("MlpPolicy", "CartPole-v1", seed=it) for it in (0, 1)
    )
    (folder := project.folder / "runs" / "agent-hardened").mkdir(parents=True)
    (folder / "agent.onnx").write_bytes(
        export_actor(SimpleNamespace(policy=trained.policy, algorithm=algorithm))
    )
    states = np.random.default_rng(0).normal(size=(200, 4))
    expected = trained.predict(states, deterministic=True)[0]
    assert (agent.predict(states, deterministic=True)[0] != expected).any()
    [example] = re.findall(r"```python\n(.*?)```", (DOCS / "hardening.md").read_text(), re.DOTALL)
    exec(example, {"agent": agent})
    assert (agent.predict(states, deterministic=True)[0] == expected).all()
