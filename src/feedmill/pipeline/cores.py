"""How many cores this process may keep busy."""

import contextlib
import functools
import math
import os
from pathlib import Path


def usable_cores() -> int:
    """This process's share of the cores that it may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = min(cores or 1, cpu_quota()) / (max(1, int(ranks)) if ranks.isdecimal() else 1)
    return max(1, round(share))


@functools.cache
def cpu_quota(root: str = "/") -> float:
    """The cores that Linux's control groups allow: the least of this process's and those above."""
    quotas = [math.inf]
    with contextlib.suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A container may see its own group at the top, under the name that the host gives it.
            for group in (Path(path), *Path(path).parents):
                folder = Path(root, "sys/fs/cgroup", controllers, *group.parts[1:])
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with contextlib.suppress(OSError, ValueError):  # No quota is "max", or -1.
                    words = " ".join((folder / name).read_text() for name in files).split()
                    quota, period = map(int, words)
                    quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)
