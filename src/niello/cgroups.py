"""The limits of a container: those of the process's cgroup and of each one above it, in versions 1 and 2."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_MOUNTS = Path("/sys/fs/cgroup")


def cpus(root: Path = Path("/")) -> int | None:
    """How many CPUs' time the process may use, rounded up."""
    limits = _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min((math.ceil(x[0] / x[1]) for x in limits if len(x) == 2 and x[1]), default=None)


def memory_bytes(root: Path = Path("/")) -> int:
    """How much memory the process may use: the machine's, unless a cgroup allows less."""
    limits = _limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(x[0] for x in limits)])


def read(path: Path) -> str:
    """One of the kernel's files, or nothing where this system lacks it."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _limits(root: Path, controller: str, v1_files: Sequence[str], v2_files: Sequence[str]) -> Iterator[list[int]]:
    """The numbers in the files of each group that has a limit."""
    mounted = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2? ", read(root / "proc/self/mountinfo"), re.MULTILINE)
    tops = {Path(point): top for top, point in mounted}
    for controllers, name in re.findall(r"^\d+:(.*?):(/.*)", read(root / "proc/self/cgroup"), re.MULTILINE):
        if not controllers:
            points, files = {_MOUNTS}, v2_files
        elif controller in controllers.split(","):
            points, files = {_MOUNTS / controllers, _MOUNTS / controller}, v1_files
        else:
            continue
        for point in points:
            # A container may have only its own part of the tree, while its groups keep their names from outside.
            top = tops.get(point, "/")
            group = Path(name).relative_to(top if Path(name).is_relative_to(top) else "/")
            for level in (group, *group.parents):
                words = " ".join(read(root / point.relative_to("/") / level / file) for file in files).split()
                if words and all(map(str.isdecimal, words)):
                    yield list(map(int, words))
