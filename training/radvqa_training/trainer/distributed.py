"""The training device, and this process's rank among those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import distributed


def get_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


@cache
def get_autocast_dtype() -> torch.dtype | None:
    """Return the 16-bit type that the device has instructions for. Emulating one is slower than fp32."""
    if get_device().type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else None


def enable_mixed_precision() -> torch.autocast:
    dtype = get_autocast_dtype()
    return torch.autocast(get_device().type, dtype, enabled=dtype is not None)


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_main_process() -> bool:
    """Return whether this is the process that writes results and reports progress."""
    return get_rank() == 0


def describe_device() -> str:
    device = get_device()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return name if get_world_size() == 1 else f"{get_world_size()} x {name}"


def synchronize() -> None:
    """Wait until every process has reached this call."""
    if distributed.is_initialized():
        distributed.barrier()


@contextmanager
def join_process_group() -> Iterator[bool]:
    """Join torchrun's other processes, if there are any. Yields whether this is the main process."""
    if not distributed.is_torchelastic_launched():
        yield True
        return
    device = get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(device_id=device if device.type == "cuda" else None)
    try:
        yield is_main_process()
    finally:
        distributed.destroy_process_group()
