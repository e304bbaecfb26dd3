"""What Linux and macOS say of this machine's CPU, where LLVM does not."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# By LLVM's name: its word and bit in Linux's auxiliary vector, and its name in macOS.
_ARM_FEATURES = {
    "dotprod": (_AT_HWCAP, 20, "FEAT_DotProd"),
    "i8mm": (_AT_HWCAP2, 13, "FEAT_I8MM"),
    "bf16": (_AT_HWCAP2, 14, "FEAT_BF16"),
}


def is_macos() -> bool:
    return sys.platform == "darwin"


def arm_features() -> dict[str, bool]:
    if is_macos():
        return {name: bool(sysctl(f"hw.optional.arm.{own}")) for name, (_, _, own) in _ARM_FEATURES.items()}
    word = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name: bool(word(key) >> bit & 1) for name, (key, bit, _) in _ARM_FEATURES.items()}


def l2_bytes() -> int | None:
    if is_macos():  # The cores of a cluster share one.
        return sysctl("hw.perflevel0.l2cachesize") // max(sysctl("hw.perflevel0.cpusperl2"), 1) or None
    try:
        for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
            level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            if level == "2" and kind != "Instruction":
                return int(size.removesuffix("K")) << 10
    except (OSError, ValueError):
        pass
    return None


def sysctl(name: str) -> int:
    """A number of macOS's, or 0 if it has none of that name. One of 32 bits fills the low half."""
    number, size = ctypes.c_int64(), ctypes.c_size_t(8)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(number), ctypes.byref(size), None, ctypes.c_size_t()
    )
    return 0 if failed else number.value
