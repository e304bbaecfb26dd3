import os

import pytest
from processes import run_script

from niello import cgroups
from niello.runtime.devices.cpu import cores

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu,cpuacct"


def system(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(text + "\n"))
    return root


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, 8),
        ("0::/", {f"{V2}/cpu.max": "max 100000"}, 8),
        ("0::/", {f"{V2}/cpu.max": "250000 100000"}, 3),
        ("0::/", {f"{V2}/cpu.max": "1000 100000"}, 1),
        ("0::/", {f"{V2}/cpu.max": "6400000 100000"}, 8),
        ("0::/a/b:c", {f"{V2}/a/cpu.max": "200000 100000", f"{V2}/a/b:c/cpu.max": "400000 100000"}, 2),
        ("5:cpuset:/\n4:cpu,cpuacct:/job", v1_quota(f"{V1}/job", "300000"), 3),
        ("4:cpu,cpuacct:/job", v1_quota(f"{V1}/job", "-1"), 8),
        # A container sees its own group at the root, under the name that it has outside.
        ("4:cpu,cpuacct:/docker/1f2e", v1_quota(V1, "200000"), 2),
        # Some kernels list the controllers in another order than their folder's name has.
        ("4:cpuacct,cpu:/", v1_quota("sys/fs/cgroup/cpu", "200000"), 2),
        ("nonsense\n0::/\udcff", {f"{V2}/cpu.max": "5 0"}, 8),
        ("", {f"sys/devices/system/cpu/cpu{k}/topology/thread_siblings_list": f"{k // 2}" for k in range(8)}, 4),
    ],
)
def test_the_cores_within_the_affinity_mask_and_quotas(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores.available(system(tmp_path, membership, files)) == expected


MEMORY, LIMIT = "sys/fs/cgroup/memory", "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, None),
        ("0::/", {f"{V2}/memory.max": "max"}, None),
        ("0::/", {f"{V2}/memory.max": "4096"}, 4096),
        ("0::/a/b/c", {f"{V2}/a/memory.max": "5", f"{V2}/a/b/memory.max": "9", f"{V2}/a/b/c/memory.max": "max"}, 5),
        ("4:memory:/job\n0::/", {f"{MEMORY}/job/{LIMIT}": "9223372036854771712"}, None),
        ("4:memory:/a/b\n0::/", {f"{MEMORY}/a/{LIMIT}": "7", f"{MEMORY}/a/b/{LIMIT}": "9223372036854771712"}, 7),
        ("4:memory:/docker/1f2e", {f"{MEMORY}/{LIMIT}": "7"}, 7),
        (
            "4:memory:/docker/1f2e/inner",
            {
                "proc/self/mountinfo": f"40 36 0:36 /docker/1f2e /{MEMORY} ro master:7 - cgroup cgroup rw,memory",
                f"{MEMORY}/{LIMIT}": "7",
                f"{MEMORY}/inner/{LIMIT}": "3",
            },
            3,
        ),
    ],
)
def test_the_memory_within_limits(tmp_path, membership, files, expected):
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert cgroups.memory_bytes(system(tmp_path, membership, files)) == (expected or physical)


def test_what_exceeds_a_container_is_refused(tmp_path):
    script = """
        import functools, pathlib, sys
        import numpy as np
        from niello import cgroups

        cgroups.memory_bytes = functools.partial(cgroups.memory_bytes, pathlib.Path(sys.argv[1]))
        import niello, pytest
        from niello.cli import arrays
        from niello.formats import limits
        from onnx_models import model_of, node

        model = niello.load(model_of([node("Neg", "x")], {"x": (np.float32, ["n"])}))
        with pytest.raises(MemoryError, match="may use 50,000,000"):
            model.run({"x": np.zeros(20_000_000, np.float32)})
        with pytest.raises(niello.ShapeError, match="too large"):
            arrays.make_up(model.inputs, {"n": (20_000_000,)})
        print(model.run({"x": np.float32([1])})["y"], limits.most_unpacked_bytes(10**9))
    """
    assert run_script(script, system(tmp_path, "0::/", {f"{V2}/memory.max": "50000000"})) == "[-1.] 25000000"
