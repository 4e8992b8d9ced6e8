"""The options that `reinproof-verify` and the checker's commands read alike."""

import re
from pathlib import Path

from reinproof_spec.errors import InputError


def check_sample(sample: int | None) -> None:
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be at least 1, not {sample}")


def parse_networks(values: list[str] | None) -> dict[str, Path]:
    """Model files by network name. A bare FILE, such as `runs/lr=0.1/q.onnx`, has the name ""."""
    networks: dict[str, Path] = {}
    for value in values or ():
        named = None if Path(value).is_file() else re.fullmatch(r"([^=/\\]+)=(.+)", value, re.DOTALL)
        name, file = named.groups() if named else ("", value)
        if name in networks:
            problem = f"names {name} twice" if name else "takes one bare FILE; write the others as NAME=FILE"
            raise InputError(f"--network {problem}")
        networks[name] = Path(file).expanduser()  # a shell leaves the ~ of NAME=~/FILE alone
    return networks
