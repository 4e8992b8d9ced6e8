"""Gathers the verifier's two packages, from a clone or from an sdist, which has them side by side."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GatherPackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        is_sdist = (here / "PKG-INFO").is_file()
        sources = (
            here / "reinproof_verify",
            (here if is_sdist else here.parent / "specs") / "reinproof_spec",
            (here if is_sdist else here.parent) / "LICENSE",
        )
        folder = "reinproof-verify/" if self.target_name == "wheel" else ""  # see reinproof-verify.pth
        build_data["force_include"] |= {str(source): folder + source.name for source in sources}
