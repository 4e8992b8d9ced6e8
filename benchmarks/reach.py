"""The table of docs/reach.md, as whole commands: `python -m benchmarks.reach [--out FOLDER] [NAME...]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reinproof_spec.language.syntax import string_literal
from testkit.folders import REAL_DATA
from testkit.plants import plant_spec, read_plants

TIMEOUT = 600


def classic(environment, size, model, action, requirement, query):
    return f"""(spec-version <1.0>)
(declare-environment "{environment}" (declare-state S Real [{size}] "state"))
(declare-policy (network policy {string_literal(str(REAL_DATA / model))}) (action {action}))
{requirement}
(declare-perturbation observation linf per-step)
(certify-safety {query})
"""


def verisig(lowest):
    starts = f"(all-starts (and (>= S[0] {lowest}) (<= S[0] -0.4) (== S[1] 0)))"
    goal, query = "(declare-goal (>= S[0] 0.45))", f"(horizon 110) {starts} (radius 0)"
    return classic(
        "MountainCarContinuous-v0", 2, "control/verisig_mountaincar.onnx", "continuous", goal, query
    )


def specs():
    upright = "(all-starts (and (<= (abs S[0]) 0.1) (<= (abs S[1]) 0.2)))"
    found = {
        "zoo_ppo_cartpole": classic(
            *("CartPole-v1", 4, "policies/zoo_ppo_cartpole.onnx", "argmax"),
            "(declare-unsafe (or (> (abs S[0]) 2.4) (> (abs S[2]) 0.2094)))",
            "(horizon unbounded) (all-starts) (radius 0.01)",
        ),
        "zoo_sac_pendulum": classic(
            *("Pendulum-v1", 2, "policies/zoo_sac_pendulum.onnx", "rescaled"),
            "(declare-unsafe (> (abs S[0]) 0.5))",
            f"(horizon unbounded) {upright} (radius 0.012) (search-up-to 0.1)",
        ),
        "verisig_mountaincar": verisig(-0.59),
        "verisig_mountaincar_wider": verisig(-0.6),
        "zoo_dqn_mountaincar": classic(
            *("MountainCar-v0", 2, "policies/zoo_dqn_mountaincar.onnx", "argmax"),
            "(declare-goal (>= S[0] 0.5))",
            "(horizon 200) (all-starts) (radius [0.003, 0.0003])",
        ),
    }
    control = REAL_DATA / "control"
    for name, plant in read_plants(control / "plants.toml").items():
        found[name] = plant_spec(name, plant, control / f"{name}.onnx")
    return found


def reinproof(*arguments):
    """The command's JSON, and its wall time, its processes' CPU time and the largest one's memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "reinproof", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return json.loads(output), f"{seconds:.0f} s ({cpu:.0f} s of CPU, {usage.ru_maxrss / 2**20:.1f} GB)"


def row(name, text, folder, key):
    spec = folder / f"{name}.rlspec"
    spec.write_text(text, encoding="utf-8")
    # A timeout would make a search for the radius go on until then.
    limit = [] if "search-up-to" in text else ["--timeout", TIMEOUT]
    result, check = reinproof("check", spec, "--key", key, *limit)
    if result["verdict"] == "error":
        return f"| {name} | error | | | | | |"
    certificate = Path(result["certificate"])
    audit, verify = reinproof("verify", certificate, "--spec", spec, "--trust", f"{key}.pub")
    figures = (result[figure] for figure in ("verdict", "radius", "attack_radius"))
    size = f"{certificate.stat().st_size / 1e6:.2g} MB"
    cells = (
        name,
        *("" if it is None else it for it in figures),
        check,
        verify if audit.get("valid") else "not valid",
        size,
    )
    return f"| {' | '.join(map(str, cells))} |"


def main():
    every, parser = specs(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(every))
    parser.add_argument("--out", type=Path, help="keep the specs and the certificates here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(every):
        parser.error(f"no row is named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, key = options.out or Path(scratch), Path(scratch) / "key"
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "reinproof", "keygen", key], capture_output=True, check=True)
        (folder / "signer.pub").write_bytes(key.with_suffix(".pub").read_bytes())
        print("| loop | verdict | radius | attack | check | verify | certificate |\n|-|-|-|-|-|-|-|")
        for name in options.names or every:
            print(row(name, every[name], folder, key), flush=True)


if __name__ == "__main__":
    main()
