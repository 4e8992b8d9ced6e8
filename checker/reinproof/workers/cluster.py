"""Workers on a Ray cluster.

A Ray task only hands its work unit to a local worker of its node, so the numerics, the imports and
the faults are those of a local run. Nothing travels but work units and the user's simulator: no
environment variable, no folder, and so no key.
"""

import hashlib
import importlib.metadata
import logging
import signal
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cloudpickle

from reinproof.workers.processes import LocalWorker
from reinproof.workers.user_code import UserCode
from reinproof_spec.errors import InputError, RunError

try:
    import ray
except ImportError as missing:
    raise InputError("running on a Ray cluster needs the ray extra: `pip install ray`") from missing

INPUTS_AT_ONCE = 4
"""How many `Workers` a driver may use side by side. A node keeps a process warm for each."""

_RETRIES = 3
_PACKAGES_THAT_MUST_MATCH = ("reinproof", "numpy", "gymnasium", "highway-env", "onnxruntime")


class Cluster:
    """A connection to a running cluster. One that the caller already has is used, and left open."""

    def __init__(self, address: str) -> None:
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(address)
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run_on_node)
        self._lock = threading.Lock()
        self.abandoned = threading.Event()
        self._shipped: tuple[UserCode, Any] | None = None

    def worker(self) -> "_RemoteWorker":
        return _RemoteWorker(self)

    def start(self, code: UserCode, call: bytes) -> Any:
        with self._lock:
            if self._shipped is None or self._shipped[0] is not code:
                self._shipped = code, ray.put(_Shipment.of(code))
            # In a list, the shipment is fetched only by a node that does not have it yet.
            return self._task.remote([self._shipped[1]], call)

    def disconnect(self) -> None:
        if self._is_ours:
            ray.shutdown()


class _RemoteWorker:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()

    def call(self, code: UserCode, call: bytes) -> bytes:
        with self._lock:
            try:
                task = None if self._cluster.abandoned.is_set() else self._cluster.start(code, call)
                while task is not None:
                    with suppress(ray.exceptions.GetTimeoutError):
                        return ray.get(task, timeout=0.2)
                    if self._cluster.abandoned.is_set():
                        task = ray.cancel(task, force=True)
            except ray.exceptions.RayError as error:
                raise RunError(f"the Ray cluster lost a work unit: {str(error).splitlines()[-1]}") from error
        raise RunError("the workers have been shut down")

    def abandon(self) -> None:
        self._cluster.abandoned.set()
        with self._lock:  # wait, since Ray must not be disconnected under a call
            pass

    def close(self) -> None:
        """Ray keeps the node's processes until the connection ends."""


def _connect(address: str) -> None:
    if address != "auto":
        _require_listener(address)
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise RunError(f"cannot join the Ray cluster at {address}: {error}") from error
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            # Ray's own handler would exit without the radius proved so far.
            signal.signal(signal.SIGTERM, on_terminate)


def _require_listener(address: str) -> None:
    """Ray would go on trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f"a Ray address is HOST:PORT or auto, not {address!r}")
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise RunError(f"no Ray cluster answers at {address}: {error}") from error


@dataclass(frozen=True)
class _Shipment:
    """The user's code, with the text of each import that is a single local file."""

    code: UserCode
    files: dict[str, tuple[Path, bytes]]
    versions: dict[str, str]

    @classmethod
    def of(cls, code: UserCode) -> "_Shipment":
        paths = {name: Path(name if name.endswith(".py") else f"{name}.py") for name in code.imports}
        files = {name: (path.resolve(), path.read_bytes()) for name, path in paths.items() if path.is_file()}
        return cls(code, files, _versions())

    def unpack(self) -> UserCode:
        for package, version in _versions().items():
            if version != self.versions[package]:
                raise RunError(
                    f"the Ray node {socket.gethostname()} has {package} {version}, but the driver has "
                    f"{self.versions[package]}; evidence from both would not replay"
                )
        imports = (
            str(_local_copy(*self.files[name])) if name in self.files else name for name in self.code.imports
        )
        return replace(self.code, imports=tuple(imports))


def _versions() -> dict[str, str]:
    return {package: importlib.metadata.version(package) for package in _PACKAGES_THAT_MUST_MATCH}


def _local_copy(path: Path, text: bytes) -> Path:
    """On a shared disk the file itself is used, so that it can import the files beside it."""
    with suppress(OSError):
        if path.read_bytes() == text:
            return path
    copy = Path(_scratch_folder().name, hashlib.sha256(text).hexdigest(), path.name)
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(text)
    return copy


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="reinproof-")


_on_this_node: dict[str, tuple[UserCode, LocalWorker]] = {}


def _run_on_node(shipment: list[Any], call: bytes) -> bytes:
    key = shipment[0].hex()
    try:
        if key not in _on_this_node:
            if len(_on_this_node) >= INPUTS_AT_ONCE:
                _on_this_node.pop(next(iter(_on_this_node)))[1].close()
            code = ray.get(shipment[0]).unpack()
            _on_this_node[key] = code, LocalWorker()
        code, worker = _on_this_node[key]
    except RunError as error:
        return cloudpickle.dumps((error, None))
    return worker.call(code, call)  # its death fails the task, which the pool then tries again
