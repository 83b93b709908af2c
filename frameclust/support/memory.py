"""Measure the available memory, and reject allocations that exceed it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

lazy import psutil

from frameclust.support.errors import FrameclustError
from frameclust.support.settings import get_setting

_MAX_UNCHECKED_BYTES = 1 << 24  # querying the system takes longer than filling an array of this size
_UNLIMITED_BYTES = 1 << 62  # cgroup v1 reports "no limit" as the largest multiple of the page size


class _CgroupInterface(NamedTuple):
    """The file and counter names under which one cgroup version reports memory."""

    limit_file: str
    usage_file: str
    reclaimable_counters: tuple[str, ...]  # the keys of the page cache in memory.stat; they exclude tmpfs


# The keys are controller names in /proc/self/cgroup: empty for cgroup v2, and "memory" for v1.
_CGROUP_INTERFACES = {
    "": _CgroupInterface("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupInterface(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def require_memory(required_bytes: float, subject: str, remedy: str) -> None:
    """Raise `FrameclustError` if `required_bytes` exceeds the `memory` setting, or else the available memory.

    Call it before allocating. `subject` names the allocation and starts the message; `remedy` is its last sentence.
    """
    limit = get_setting("memory")
    if limit is None:
        if required_bytes <= _MAX_UNCHECKED_BYTES:
            return
        limit = get_available_memory()
    if required_bytes > limit:
        raise FrameclustError(
            f"{subject} needs {_format_bytes(required_bytes)} of memory, "
            f"but {_format_bytes(limit)} is available. {remedy}"
        )


def get_available_memory(filesystem_root: Path = Path("/")) -> int:
    """Return the bytes that the process can allocate within system memory, its cgroup limits and `RLIMIT_AS`.

    `filesystem_root` is the directory that contains `proc` and `sys`.
    """
    available_bytes = [psutil.virtual_memory().available]
    for directory, interface in _find_cgroup_directories(filesystem_root):
        cgroup_bytes = _read_cgroup_available_memory(directory, interface)
        if cgroup_bytes is not None:
            available_bytes.append(cgroup_bytes)
    if psutil.LINUX:
        process = psutil.Process()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit > 0:
            available_bytes.append(address_space_limit - process.memory_info().vms)
    return int(min(available_bytes))


def _find_cgroup_directories(filesystem_root: Path) -> Iterator[tuple[Path, _CgroupInterface]]:
    """Yield the directory of the process's memory cgroup and of each ancestor, where Slurm and systemd set limits."""
    membership_file = filesystem_root / "proc/self/cgroup"
    if not membership_file.exists():
        return
    for line in membership_file.read_text().splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        process_cgroup = Path(cgroup_path.lstrip("/"))
        for controller in _CGROUP_INTERFACES.keys() & controllers.split(","):
            mount_point = filesystem_root / "sys/fs/cgroup" / controller
            for cgroup in (process_cgroup, *process_cgroup.parents):
                yield mount_point / cgroup, _CGROUP_INTERFACES[controller]


def _read_cgroup_available_memory(directory: Path, interface: _CgroupInterface) -> int | None:
    """Return the unused and reclaimable bytes of the cgroup in `directory`, or None if it has no readable limit."""
    try:
        limit = int((directory / interface.limit_file).read_text())
        if limit >= _UNLIMITED_BYTES:  # checked first, because the counters are slow to read
            return None
        usage = int((directory / interface.usage_file).read_text())
        counters = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        return limit - usage + sum(int(counters.get(key, 0)) for key in interface.reclaimable_counters)
    except OSError, ValueError:  # the cgroup is not visible inside a container, or its limit is "max"
        return None


def _format_bytes(byte_count: float) -> str:
    """Return `byte_count` in the largest decimal unit that it reaches, from kB to TB."""
    for unit, unit_bytes in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return f"{byte_count / 1e3:,.1f} kB"
