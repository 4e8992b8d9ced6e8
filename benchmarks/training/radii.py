"""The radius that the checker certifies for each of several seeds."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from reinproof import Checker, keygen
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network


def certified_radii(
    spec_path: Path, seeds: Sequence[int], horizon: int, seconds: float, workers: int | None
) -> Iterator[dict]:
    """For each seed: the certified radius (None if not even 0 is proved) and the attack's."""
    spec = read_spec(spec_path)
    networks = {s.name: spec_path.parent / s.file for s in spec.policy if isinstance(s, Network)}
    text = re.sub(r"\(radius [^)]*\)", "", re.sub(r"\(horizon \d+\)", f"(horizon {horizon})", spec.text))
    with tempfile.TemporaryDirectory() as folder:
        key = keygen(Path(folder, "key")).private
        with Checker(key=key, networks=networks, timeout=seconds, workers=workers) as checker:
            # Starting the workers and loading the model must not use up the first seed's time.
            warm_up = Path(folder, "warm-up.rlspec")
            terms = "(certify-safety (horizon 1) (seeds 0) (radius 0))"
            warm_up.write_text(text[: text.index("(certify-safety")] + terms)
            checker.check(warm_up)
            for seed in seeds:
                variant = Path(folder, f"seed-{seed}.rlspec")
                variant.write_text(re.sub(r"\(seeds [^)]*\)", f"(seeds {seed})", text))
                result = checker.check(variant)
                if result.error:
                    raise result.error
                yield {"radius": result.radius, "attack": result.attack_radius, "stopped": result.was_stopped}
