import os

import pytest

from niello.runtime.devices.cpu import cores

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu,cpuacct"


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
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(text + "\n"))
    assert cores.available(tmp_path) == expected
