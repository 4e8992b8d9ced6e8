"""How the example drivers drive, and what `check` certifies of them, on seeds that training never saw."""

import statistics
import tempfile
from pathlib import Path

import reinproof
from benchmarks.training import camera
from benchmarks.training.comparison import DRIVING_SEEDS, RADIUS_SEEDS
from benchmarks.training.road_test import road_test
from reinproof.tasc.evidence import read_starts
from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network
from testkit.folders import EXAMPLES

# The horizon, and the radius that the search stops at. Past it the trees grow very large.
SEARCHES = {
    "highway-pixels": (10, 18),
    "highway-images": (10, 21),
    "twoway-images": (5, 19),
    "exit-images": (5, 19),
}
DRIVERS = (*SEARCHES, "highway-kinematics", "highway-median")
CAMERA_RADIUS = 8
CAMERA_SECONDS = 60  # where the bounds exclude no action, the whole tree would take half an hour


def example_tables(workers: int) -> str:
    rows = ["| spec | return | speed, m/s | crashes | horizon | median certified radius |", "|-|-|-|-|-|-|"]
    rows += [example_row(name, workers) for name in DRIVERS]
    rows += [
        "",
        f"| through a camera | return | crashes | seeds certified at {CAMERA_RADIUS}, horizon 5 |",
        "|-|-|-|-|",
    ]
    rows += [camera_row(name, workers) for name in ("highway-pixels", "highway-images")]
    return "\n".join(rows)


def example_row(name: str, workers: int) -> str:
    seeds = DRIVING_SEEDS[:100] if name == "highway-median" else DRIVING_SEEDS  # it sees each frame 101 times
    with Workers(workers) as pool:
        driving = road_test(EXAMPLES / f"{name}.rlspec", seeds, pool)
    cells = [f"`{name}`", f"{driving['return']:.1f}", f"{driving['speed']:.1f}", f"{driving['crashes']:.1%}"]
    if name in SEARCHES:
        horizon, cap = SEARCHES[name]
        radii = verified_radii(name, f"(horizon {horizon}) (search-up-to {cap})", workers)
        cells += [str(horizon), f"{statistics.median(radii):.3g} ({radii.count(cap)} seeds reach {cap})"]
    else:
        cells += ["", ""]
    return f"| {' | '.join(cells)} |"


def camera_row(name: str, workers: int) -> str:
    with Workers(workers) as pool:
        driving = road_test(EXAMPLES / f"{name}.rlspec", DRIVING_SEEDS, pool, camera=camera.through_camera)
    terms = f"(horizon 5) (radius {CAMERA_RADIUS})"
    radii = verified_radii(name, terms, workers, "CameraHighway-v0", CAMERA_SECONDS)
    certified = f"{radii.count(CAMERA_RADIUS)} of {len(radii)}"
    return f"| `{name}` | {driving['return']:.1f} | {driving['crashes']:.1%} | {certified} |"


def verified_radii(
    name: str, terms: str, workers: int, simulator: str | None = None, timeout: float | None = None
) -> list[float]:
    """Each seed's radius, or 0 if none is proved, from a certificate that the verifier has accepted."""
    spec = read_spec(EXAMPLES / f"{name}.rlspec")
    preamble = spec.text[: spec.text.index("(certify-safety")]
    preamble = preamble.replace(spec.environment.id, simulator or spec.environment.id)
    options = {
        "networks": {it.name: EXAMPLES / it.file for it in spec.policy if isinstance(it, Network)},
        "imports": [camera.__name__] if simulator else [],
        "workers": workers,
    }
    with tempfile.TemporaryDirectory() as folder:
        variant, keys = Path(folder, "variant.rlspec"), reinproof.keygen(Path(folder, "key"))
        variant.write_text(f"{preamble}(certify-safety (seeds {' '.join(map(str, RADIUS_SEEDS))}) {terms})")
        result = reinproof.check(variant, key=keys.private, out=folder, timeout=timeout, **options)
        if result.error:
            raise result.error
        audit = reinproof.verify(result.certificate, keys.public, **options)
        if not audit.valid:
            raise RuntimeError(f"{name}: {audit.error or audit.message}")
        certificate = reinproof.show(result.certificate)
        return [start.radius or 0 for start in read_starts(certificate.spec, certificate.contents.evidence)]
