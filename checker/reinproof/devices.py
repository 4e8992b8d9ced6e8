"""The devices on which torch can compute here."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from reinproof_spec.errors import InputError


def require_device(device: str) -> None:
    if device == "cpu":
        return
    import torch

    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if device == "cuda" else device) not in usable:
        raise InputError(f"there is no device {device!r} here; torch can use {', '.join(usable)}")


def without_tf32() -> AbstractContextManager[None]:
    """cuDNN's float32 convolutions keep only 10 bits unless told otherwise. Float64 is never affected."""
    import torch

    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Hold torch to one thread.

    The workers need the cores, and torch's threads spin while they wait for a busy one, which can make a
    search ten times slower. One thread also keeps the evidence the same on any number of cores.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
