"""How many threads to compute with. llama.cpp's threads spin, so one too many costs dearly."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores() -> int:
    """Physical cores, less those that affinity or a container's quota withholds."""
    limits = [psutil.cpu_count(logical=False), os.cpu_count(), cgroup_quota()]
    if sys.platform == "darwin":
        limits.append(_performance_cores())
    else:
        limits.append(len(psutil.Process().cpu_affinity()))
    return min((limit for limit in limits if limit), default=1)


def cgroup_quota(root: Path = Path("/sys/fs/cgroup"), member: Path = Path("/proc/self/cgroup")) -> int | None:
    """The tightest CPU quota on this process's control group or any above it, in whole cores."""
    groups = {Path()}
    with suppress(OSError):
        for line in member.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(max(1, quota // period))
    return min(quotas, default=None)


def _performance_cores() -> int | None:
    answer = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True)
    return int(answer.stdout) if answer.returncode == 0 else None
