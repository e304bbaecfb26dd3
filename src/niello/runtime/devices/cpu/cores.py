"""How many cores this process may use."""

from __future__ import annotations

import os
from pathlib import Path

from niello import cgroups
from niello.runtime.devices.cpu import system


def available(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, counting a core's hardware threads once, and within any cgroup quota."""
    if system.is_macos() and (fastest := system.sysctl("hw.perflevel0.physicalcpu")):
        return fastest  # Every step would wait for an efficiency core's last item.
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = root / "sys/devices/system/cpu"
    cores = {cgroups.read(topology / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus}
    return min(len(cores), cgroups.cpus(root) or len(cores))
