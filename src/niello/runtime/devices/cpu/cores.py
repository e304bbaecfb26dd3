"""How many cores this process may use."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def available(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, counting a core's hardware threads once, and within any cgroup quota."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = root / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The limit of the process's cgroup and of each one above it, in versions 1 and 2."""
    for controllers, name in re.findall(r"^\d+:(.*?):/(.*)", _read(root / "proc/self/cgroup"), re.MULTILINE):
        if not controllers:
            mounts, files = [""], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts, files = [controllers, "cpu"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for mount, level in itertools.product(mounts, (Path(name), *Path(name).parents)):
            match " ".join(_read(root / "sys/fs/cgroup" / mount / level / file) for file in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
