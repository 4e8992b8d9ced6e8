"""What a certificate says about its simulator."""

from typing import Any

import msgspec


class SimulatorRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The registered id, the versions of the code behind it, and its resolved options as plain JSON."""

    id: str
    version: str
    configuration: dict[str, Any]
