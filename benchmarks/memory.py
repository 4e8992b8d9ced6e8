"""Peak memory, from Linux's own record."""

import re
from pathlib import Path


def peak_bytes(pid: str = "self") -> int:
    """Not getrusage's, which a new process inherits from its parent. It is 0 once the process has ended."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(peak[1]) if peak else 0
