"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass, field
from typing import ClassVar

from niello import settings
from niello.errors import ArgumentError
from niello.runtime.devices.cpu import system
from niello.runtime.target import Target

_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq")
_VNNI = (*_AVX512, "avx512vnni")
_BF16 = (*_VNNI, "avx512bf16")
_DOT = ("neon", "dotprod")
_MMLA = (*_DOT, "i8mm", "bf16")

# What NIELLO_CPU may name: LLVM exits the process on a name that it does not know. Each is generated as its
# architecture's baseline plus the features listed, so the list is all that a machine needs in order to run it.
_NAMED = {
    **dict.fromkeys(["x86-64-v2", "nehalem"], ("x86_64", ("sse4.2", "popcnt"))),
    **dict.fromkeys(["x86-64-v3", "haswell", "broadwell", "skylake"], ("x86_64", _AVX2)),
    "alderlake": ("x86_64", (*_AVX2, "avxvnni")),
    **dict.fromkeys(["znver1", "znver2", "znver3"], ("x86_64", _AVX2)),
    **dict.fromkeys(["x86-64-v4", "skylake-avx512"], ("x86_64", _AVX512)),
    **dict.fromkeys(["cascadelake", "icelake-server"], ("x86_64", _VNNI)),
    **dict.fromkeys(["sapphirerapids", "znver4", "znver5"], ("x86_64", _BF16)),
    **dict.fromkeys(["aarch64", "cortex-a72"], ("aarch64", ("neon",))),
    **dict.fromkeys(["neoverse-n1", "apple-m1"], ("aarch64", _DOT)),
    **dict.fromkeys(
        ["neoverse-v1", "neoverse-v2", "neoverse-n2", "apple-m2", "apple-m3", "apple-m4"], ("aarch64", _MMLA)
    ),
}


@dataclass(frozen=True)
class CpuTarget(Target):
    device: ClassVar[str] = "cpu"
    triple: str
    llvm_cpu: str
    features: str  # In LLVM's spelling: "+avx2,-avx512f".
    vector_bytes: int
    registers: int
    l2_bytes: int
    llvm: str = field(default_factory=lambda: importlib.import_module("llvmlite").__version__)  # It loads the code too.

    @property
    def tuning_name(self) -> str:
        return f"{self.name}/{self.registers}x{self.vector_bytes * 8}/{self.l2_bytes >> 10}K"

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    @property
    def enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    def missing_on(self, machine: CpuTarget) -> list[str]:
        """What `machine` lacks to run code made for this target."""
        if machine.architecture != self.architecture:
            return [self.architecture]
        if machine.triple != self.triple:
            return ["macOS" if "apple" in self.triple else "Linux"]
        return sorted(self.enabled - machine.enabled - {"neon"})

    def suits(self, machine: Target) -> bool:
        """Whether code made for this target runs on `machine`, and fills its vectors."""
        if not isinstance(machine, CpuTarget):
            return False
        is_alike = (self.triple, self.vector_bytes, self.llvm) == (machine.triple, machine.vector_bytes, machine.llvm)
        return self == machine or (is_alike and bool(self.features) and not self.missing_on(machine))


def current() -> CpuTarget:
    """This machine, or the CPU that NIELLO_CPU names."""
    name = settings.cpu()
    return host() if name in (None, "native") else named(name)


@functools.cache
def host() -> CpuTarget:
    import llvmlite.binding as llvm

    name = llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the name implies them.
        features = ""
    # A process's own triple names a vendor or a version of the system, on which no code of ours depends.
    architecture = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    if architecture == "aarch64":
        found = (f"{'+' if is_present else '-'}{feature}" for feature, is_present in system.arm_features().items())
        features = ",".join(dict.fromkeys(filter(None, [*features.split(","), *found])))
    return _describe(name, _triple(architecture, system.is_macos()), name, features, system.l2_bytes())


def _triple(architecture: str, is_macos: bool) -> str:
    if is_macos:
        return f"{architecture.replace('aarch64', 'arm64')}-apple-macosx11.0"
    return f"{architecture}-unknown-linux-gnu"


@functools.cache
def named(name: str) -> CpuTarget:
    if name not in _NAMED:
        raise ArgumentError(f"NIELLO_CPU={name!r} is not a CPU that Niello knows; use one of {', '.join(_NAMED)}")
    architecture, features = _NAMED[name]
    triple = host().triple if architecture == host().architecture else _triple(architecture, name.startswith("apple"))
    baseline = "x86-64-v2" if architecture == "x86_64" else "generic"
    return _describe(name, triple, baseline, ",".join(f"+{feature}" for feature in features), None)


def _describe(name: str, triple: str, llvm_cpu: str, features: str, l2: int | None) -> CpuTarget:
    enabled = features.split(",")
    if not triple.startswith("x86_64"):
        vector_bytes, registers = 16, 32
    elif "+avx512f" in enabled:
        vector_bytes, registers = 64, 32
    else:
        vector_bytes, registers = (32 if "+avx" in enabled else 16), 16
    usual_l2 = 256 << 10 if registers == 16 else 1 << 20
    return CpuTarget(name, triple, llvm_cpu, features, vector_bytes, registers, l2 or usual_l2)
