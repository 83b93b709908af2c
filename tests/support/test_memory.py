"""The available memory under cgroup limits."""

import pytest

from frameclust.support.memory import get_available_memory

CGROUP_V1_NAMES = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
CGROUP_V2_NAMES = ("memory.max", "memory.current", "")


@pytest.mark.parametrize(
    ("membership_line", "controller", "interface_names"),
    [("0::/slurm/job/step", "", CGROUP_V2_NAMES), ("4:memory:/slurm/job/step", "memory", CGROUP_V1_NAMES)],
    ids=["v2", "v1"],
)
@pytest.mark.parametrize("limiting_cgroup", ["", "slurm", "slurm/job/step"])
def test_available_memory_is_minimum_over_cgroup_and_ancestors(
    tmp_path, membership_line, controller, interface_names, limiting_cgroup
):
    limit_file, usage_file, counter_prefix = interface_names
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"7:cpu,cpuacct:/unrelated\n{membership_line}\n")
    limits = {"": 5000, "slurm": 5000, "slurm/job": "max", "slurm/job/step": 5000, "unrelated": 1}
    limits[limiting_cgroup] = 1000
    for cgroup, limit in limits.items():
        directory = tmp_path / "sys/fs/cgroup" / controller / cgroup
        directory.mkdir(parents=True, exist_ok=True)
        (directory / limit_file).write_text(str(limit))
        (directory / usage_file).write_text("900")
        counters = f"anon 5\nshmem 7\n{counter_prefix}inactive_file 300\n{counter_prefix}active_file 40"
        (directory / "memory.stat").write_text(counters)
    assert get_available_memory(tmp_path) == 1000 - 900 + 300 + 40
