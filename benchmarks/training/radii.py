"""The radius that the checker certifies for each of several seeds."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from reinproof import Checker, Result, keygen
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network

_LARGEST_RADIUS = 24


def certified_radii(
    spec_path: Path, seeds: Sequence[int], horizon: int, seconds: float, workers: int | None
) -> Iterator[dict]:
    """For each seed: the certified radius (None if not even 0 is proved) and the attack's."""
    spec = read_spec(spec_path)
    networks = {s.name: spec_path.parent / s.file for s in spec.policy if isinstance(s, Network)}
    text = spec.text[: spec.text.index("(certify-safety")]
    with tempfile.TemporaryDirectory() as folder:
        key = keygen(Path(folder, "key")).private
        with Checker(key=key, networks=networks, timeout=seconds, workers=workers) as checker:

            def check(terms: str) -> Result:
                variant = Path(folder, "variant.rlspec")
                variant.write_text(f"{text}(certify-safety {terms})")
                return checker.check(variant)

            # Starting the workers and loading the model must not use up the first seed's time.
            check("(horizon 1) (seeds 0) (radius 0)")
            for seed in seeds:
                result = check(f"(horizon {horizon}) (seeds {seed}) (search-up-to {_LARGEST_RADIUS})")
                if result.error:
                    raise result.error
                yield {"radius": result.radius, "attack": result.attack_radius, "stopped": result.was_stopped}
