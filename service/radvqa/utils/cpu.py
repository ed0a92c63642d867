"""The number of cores that this process may use, which in a container is lower than the host's."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# Quota and period: one file under cgroup v2, two under v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def get_cpu_count(cgroup: Path = _CGROUP) -> int:
    """Return the size of the affinity mask, limited by the CPU quota under the directory `cgroup`."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        if all((cgroup / name).exists() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():
                return min(core_count, math.ceil(int(quota) / int(period)))
    return core_count
