"""Fuzz one parser with atheris: `python -m tests.fuzz.run spec|vnnlib|certificate [libFuzzer options]`."""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["reinproof_spec", "reinproof_verify"]):
    from tests.fuzz.targets import TARGETS, mutate


def main(name, *options):
    target, corpus = TARGETS[name]
    # libFuzzer ends the process itself, so the folder stays, with the corpus and any failing input.
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    (folder / "corpus").mkdir()
    for number, sample in enumerate(corpus):
        (folder / "corpus" / str(number)).write_bytes(sample)

    def mutator(data, max_size, seed):
        if seed % 3 == 0:
            return atheris.Mutate(data, max_size)
        return mutate(data, corpus, Random(seed))[:max_size]

    defaults = ["-max_total_time=600", "-timeout=60", "-print_final_stats=1", f"-artifact_prefix={folder}/"]
    arguments = [sys.argv[0], *defaults, *options, str(folder / "corpus")]
    atheris.Setup(arguments, lambda data: target(data, folder / "input"), custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
