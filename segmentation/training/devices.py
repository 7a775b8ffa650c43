"""Where networks run, and in which number format."""

import os

import torch
from llvmlite.binding import get_host_cpu_features

from phytoscan.core.errors import InputError

# Without huge pages, a CPU training step spends most of its time in page faults. PyTorch reads this only once,
# when it makes its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def choose_device(name: str = "auto") -> torch.device:
    """`cpu`, `cuda` or `cuda:N`. `auto` follows `PHYTOSCAN_DEVICE` if that is set, and else takes CUDA if it can."""
    if name == "auto":
        name = os.environ.get("PHYTOSCAN_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda"] if cards else []), *cards]
    if name not in known:
        raise InputError(f"PyTorch has no device {name!r} here. Choose from {', '.join(known)}")
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(get_host_cpu_features().get("avx512bf16")) and torch.backends.mkldnn.is_available()
