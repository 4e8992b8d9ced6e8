"""What the specs or certificates of one command share: worker processes and loaded models."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict, TypeVar

from reinproof.output.files import PathLike
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.language.spec import Network
from reinproof_verify.bundles import Bundles

if TYPE_CHECKING:
    from reinproof.workers import Workers
    from reinproof_spec.models import Model

_MODELS_KEPT, _MODEL_BYTES_KEPT = 64, 2**26

Done = TypeVar("Done")


class SessionOptions(TypedDict, total=False):
    """The keyword arguments of `Session`."""

    networks: Mapping[str, PathLike] | PathLike
    imports: Sequence[str]
    workers: int | None
    ray: str | None
    progress: Callable[[str, int, int | None], None]


@dataclass(kw_only=True)
class Session:
    """A context manager. Workers start when first needed and end on leaving it.

    networks: model files by network name, in place of the spec's; one file serves a spec with one network.
    imports: modules that register Gymnasium environments; those in a bundle go by their names there.
    workers: how many processes simulate; by default, one a core.
    ray: the address of a Ray cluster to run them on.
    progress: receives what is being done, how much is done, and the total if it is known.
    """

    networks: Mapping[str, PathLike] | PathLike = field(default_factory=dict)
    imports: Sequence[str] = ()
    workers: int | None = None
    ray: str | None = None
    progress: Callable[[str, int, int | None], None] = lambda *_: None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}")
        given = self.networks if isinstance(self.networks, Mapping) else {"": self.networks}
        self.network_files = {name: Path(file) for name, file in given.items()}
        self.bundles = Bundles([self.imports] if isinstance(self.imports, str) else self.imports)
        self._start_empty()

    def _start_empty(self) -> None:
        self._resources = ExitStack()
        self._pool: Workers | None = None
        self._imported: tuple[str, ...] = ()
        self._models: dict[tuple[Network, Path], Model] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stop_workers()
        finally:
            self.bundles.__exit__(kind, error, traceback)

    @property
    def pool(self) -> "Workers":
        if self._imported != self.bundles.imports:  # a bundle that was opened since holds one of them
            self.stop_workers()
            self._imported = self.bundles.imports
        if self._pool is None:
            from reinproof.workers import Workers

            self._pool = self._resources.enter_context(Workers(self.workers, self._imported, self.ray))
        return self._pool

    def stop_workers(self) -> None:
        self._pool = None
        self._resources.close()

    def recover_from(self, error: BaseException) -> None:
        """A failed run may leave workers dead or busy, so the next input gets new ones."""
        if not isinstance(error, InputError):
            self.stop_workers()

    def each(self, work: Callable[[Self, PathLike], Done], inputs: Sequence[PathLike]) -> Iterator[Done]:
        """Yield each input's outcome, in order. On a cluster, several inputs are under way at once.

        Each of those has a copy of this session with workers of its own, so that one's failure ends no other.
        """
        if len(inputs) < 2 or not self._joins_a_cluster():
            yield from (work(self, each) for each in inputs)
            return
        from concurrent.futures import ThreadPoolExecutor
        from queue import SimpleQueue

        from reinproof.workers.cluster import INPUTS_AT_ONCE

        idle: SimpleQueue[Self] = SimpleQueue()

        def work_in_a_copy(each: PathLike) -> Done:
            session = idle.get()
            try:
                return work(session, each)
            finally:
                idle.put(session)

        threads = ThreadPoolExecutor(INPUTS_AT_ONCE)
        with ExitStack() as copies:
            for _ in range(INPUTS_AT_ONCE):
                session = copy.copy(self)
                session._start_empty()
                session.progress = lambda *_: None
                copies.callback(session.stop_workers)
                idle.put(session)
            copies.callback(threads.shutdown, wait=False, cancel_futures=True)
            for done, outcome in enumerate(threads.map(work_in_a_copy, inputs), 1):
                self.progress("inputs", done, len(inputs))
                yield outcome

    def _joins_a_cluster(self) -> bool:
        """Connect, for the copies to share. If that fails, each input in turn will report why."""
        try:
            return self.ray is not None and self.pool.count > 1
        except ReinproofError:
            return False

    def load_model(self, network: Network, path: Path) -> "Model":
        """Load a model, or reuse the one loaded before if its files still hold the same bytes."""
        from reinproof_spec.models import load_model

        model = self._models.pop((network, path), None)
        if model is None or model.network.format_version != network.format_version or not _is_current(model):
            self._make_room()
            model = load_model(network, path)
        self._models[network, path] = model
        return model

    def _make_room(self) -> None:
        """Forget the models that were used longest ago. Each holds several copies of its weights."""
        sizes = [len(model.exported.content) for model in self._models.values()]
        while len(sizes) >= _MODELS_KEPT or sum(sizes) > _MODEL_BYTES_KEPT:
            del sizes[0], self._models[next(iter(self._models))]


def _is_current(model: "Model") -> bool:
    from reinproof_verify.model_files import model_digest, sha256_of

    try:
        found = [model_digest(model.path), *map(sha256_of, model.paths[1:])]
    except OSError:
        return False
    return found == [file.sha256 for file in model.files]
