"""The devices on which torch can compute here."""

from contextlib import AbstractContextManager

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
