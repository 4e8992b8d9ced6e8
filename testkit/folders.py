"""Where the project's files and the third-party test data are."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "specs" / "examples"
REAL_DATA = ROOT.parent / "shared" / "data"
