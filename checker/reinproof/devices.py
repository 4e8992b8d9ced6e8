"""The devices on which torch can compute here."""

from reinproof_spec.errors import InputError


def require_device(device: str) -> None:
    if device == "cpu":
        return
    import torch

    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if device == "cuda" else device) not in usable:
        raise InputError(f"there is no device {device!r} here; torch can use {', '.join(usable)}")
