"""What a certificate says about its simulator."""

from typing import Any

import msgspec

SOURCE = "source "
"""What a version starts with where a digest of files stands for it."""


class SimulatorRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The registered id, the versions of the code behind it, and its resolved options as plain JSON.

    `version` is the simulator's own, and `libraries` has those of all else that a replay depends on.
    """

    id: str
    version: str
    configuration: dict[str, Any]
    libraries: dict[str, str] = {}
    architecture: str = ""

    def differences_from(self, here: "SimulatorRecord") -> list[str]:
        """Such as "mujoco 3.2.7 (here 4.2.0)". What only one of the two records is not compared."""
        found = [f"{self.version} (here {here.version})"] if self.version != here.version else []
        for name, version in self.libraries.items():
            if version != here.libraries.get(name, version) and f"{name} {version}" not in self.version:
                found.append(f"{name} {version} (here {here.libraries[name]})")
        if self.architecture not in ("", here.architecture):
            found.append(f"{self.architecture} (here {here.architecture})")
        return found

    def is_same_simulator(self, here: "SimulatorRecord") -> bool:
        """Whether its own code is the same, whatever the libraries beneath it."""
        return self.version == here.version and not self.has_other_source(here)

    def has_other_source(self, here: "SimulatorRecord") -> bool:
        """Whether a file of the user's own simulator differs."""
        return self.version.partition(SOURCE)[2] != here.version.partition(SOURCE)[2] or any(
            version.startswith(SOURCE) and version != self.libraries.get(name, version)
            for name, version in here.libraries.items()
        )
