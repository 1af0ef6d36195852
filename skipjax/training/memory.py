"""How much memory is free, on the host and on its devices."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from skipjax._common.devices import machine

# For each version of control groups: its folder, its files of the limit and of the use, and its keys for file caches.
_CGROUP_2 = ("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_CGROUP_1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """What is left under each limit of a container or a Slurm job. psutil sees only the whole machine."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, caches = _CGROUP_1 if controllers else _CGROUP_2
        own = Path(path.lstrip("/"))
        for group in (root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            if (group / limit).exists() and (most := (group / limit).read_text().strip()) != "max":
                counts = dict(entry.split() for entry in (group / "memory.stat").read_text().splitlines())
                # The kernel drops cached files before it kills a process.
                yield int(most) - int((group / used).read_text()) + sum(int(counts.get(key, 0)) for key in caches)


def free_on_host(root: Path = Path("/")) -> int:
    return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups(root)]))


def free_on_device() -> int:
    """On the fullest device. A CPU's memory is the host's."""
    if (stated := machine().free_bytes) is not None:
        return stated
    stats = [device.memory_stats() or {} for device in machine().devices]
    free = [entry["bytes_limit"] - entry["bytes_in_use"] for entry in stats if "bytes_limit" in entry]
    return min(free) if free else free_on_host()
