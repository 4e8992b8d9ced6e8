"""Marabou, a complete solver for ReLU networks, through the command that maraboupy installs."""

import subprocess
import sysconfig
from pathlib import Path

COMMAND = Path(sysconfig.get_path("scripts")) / "Marabou"


def solve_with_marabou(model: Path, query: Path, timeout: float = 60) -> str:
    """Return "sat", "unsat" or "timeout" for a VNN-LIB 1.0 query."""
    try:
        finished = subprocess.run(
            [COMMAND, model, query, "--verbosity", "0"], capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return "timeout"
    verdicts = {"sat", "unsat"} & set(finished.stdout.split())
    if len(verdicts) != 1:
        raise RuntimeError(f"Marabou gave no verdict on {query}: {finished.stdout}{finished.stderr}")
    return verdicts.pop()
