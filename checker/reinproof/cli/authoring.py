"""The commands that lead up to a check: writing a spec, trying it out, and training its policy."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import command
from reinproof_verify.options import parse_networks
from reinproof_verify.output.failures import excerpt
from reinproof_verify.output.status import Status

_STATUS_OF_LEVEL = {"ok": Status.PASSED, "warning": Status.UNKNOWN, "error": Status.ERROR}


def init(
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", readable=False, help="An ONNX file, or a Stable-Baselines3 checkpoint (.zip)."
        ),
    ],
    env: Annotated[
        str, Option("--env", metavar="ID", help="The Gymnasium environment, such as CartPole-v1.")
    ],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="FILE", help="The new spec. Default: MODEL.rlspec, here.")
    ] = None,
    question: Annotated[
        Literal["safety", "reward"] | None,
        Option("--question", help="Default: safety, if whole episodes can be proved in a minute."),
    ] = None,
    env_options: Annotated[
        list[str] | None,
        Option("--option", metavar="KEY=VALUE", help="An option of the environment. Repeatable."),
    ] = None,
    imports: options.Imports = None,
    stats: Annotated[
        Path | None,
        Option("--stats", metavar="FILE", readable=False, help="Checkpoint: VecNormalize's file."),
    ] = None,
    no_stats: Annotated[
        bool, Option("--no-stats", help="Checkpoint: its observations were not normalised.")
    ] = False,
    frame_stack: Annotated[
        int, Option("--frame-stack", metavar="K", help="Checkpoint: VecFrameStack's depth.")
    ] = 1,
    stages: Annotated[
        list[str] | None,
        Option("--stage", metavar="FORM", help="ONNX: a stage before the model, as in a spec. Repeatable."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=SOURCE", help="ONNX: what feeds a further input. Repeatable."),
    ] = None,
    output: Annotated[
        str | None, Option("--output", metavar="NAME", help="ONNX: the output to act on.")
    ] = None,
    action: Annotated[
        str | None, Option("--action", metavar="KIND", help="ONNX: such as continuous or rescaled.")
    ] = None,
) -> None:
    """Write a commented spec for a model or a checkpoint, ready to run.

    A checkpoint also gives MODEL.onnx and its reference, MODEL.npz. It and its --stats hold pickles, so
    opening them runs their author's code: name only files that you trust. No other command opens one.
    """
    with command() as terminal:
        from reinproof.commands.authoring import exported_files, is_checkpoint

        if stats and no_stats:
            raise reinproof.InputError("give either --stats or --no-stats")
        spec = reinproof.write_starter_spec(
            model,
            env,
            out=out,
            question=question,
            options=env_options or (),
            imports=imports or (),
            stats=False if no_stats else stats,
            frame_stack=frame_stack,
            stages=stages or (),
            inputs=inputs or (),
            output=output,
            action=action,
            announce=lambda remark: terminal.say_headline("warning", Status.UNKNOWN, remark),
        )
        for file in exported_files(spec) if is_checkpoint(model) else ():
            terminal.say(f"Wrote {file}")
        terminal.say(f"Wrote {spec}. Edit it to say what you require.")
        terminal.suggest("lint", spec, *options.as_words(imports))


def lint(
    spec: Annotated[Path, Argument(metavar="SPEC", readable=False, help="A spec or a VNN-LIB query.")],
    networks: options.Networks = None,
    imports: options.Imports = None,
    workers: options.Workers = None,
) -> None:
    """Read a spec back in words, and try it out in seconds."""
    with command() as terminal:
        preflight = reinproof.lint(
            spec,
            networks=parse_networks(networks),
            imports=imports or (),
            workers=workers,
            progress=terminal.progress,
        )
        terminal.say(f"{spec} asks:")
        terminal.say_indented(preflight.question)
        terminal.say()
        for finding in preflight.findings:
            first, _, rest = finding.message.partition("\n")
            terminal.say_headline(
                f"{finding.level:<7}", _STATUS_OF_LEVEL[finding.level], f"{finding.topic}: {first}"
            )
            for line in filter(None, [rest, *(excerpt(finding.cause) if finding.cause else ())]):
                terminal.say_indented(line)
        if preflight.passed:
            terminal.suggest("check", spec, *options.as_words(imports, networks))
        else:
            terminal.status = Status.ERROR


def train(
    config: Annotated[
        Path,
        Argument(
            metavar="FILE",
            readable=False,
            help="A spec whose policy to harden, or a config (.toml) to train.",
        ),
    ],
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="For the new spec and models. Default: under runs/.")
    ] = None,
    checkpoints: Annotated[
        Path | None,
        Option("--checkpoints", metavar="DIR", help="A rerun resumes from here. Default: in --out."),
    ] = None,
    imports: options.Imports = None,
    workers: options.Workers = None,
    device: options.Device = "cpu",
) -> None:
    """Harden your policy against its spec, or train a new one."""
    with command() as terminal:
        trained = reinproof.train(
            config,
            out=out,
            checkpoints=checkpoints,
            imports=imports or (),
            workers=workers,
            device=device,
            progress=terminal.progress,
        )
        for path in (*trained.models, trained.spec):
            terminal.say(f"Wrote {path}")
        for line in trained.remarks or [f"{name}: {value:.4g}" for name, value in trained.figures.items()]:
            terminal.say_indented(line)
        terminal.suggest("check", trained.spec, *options.as_words(imports))
