"""How many worker processes this machine, container or batch job can carry."""

import os
from pathlib import Path

import loky
import psutil

WORKER_MEMORY = 2**30
_CPU_GRANTS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


def default_workers() -> int:
    """One worker per granted CPU, with 1 GiB for each and for the calling process."""
    cpus = min([loky.cpu_count(), *_numbers(*_CPU_GRANTS)])
    limits = [psutil.virtual_memory().total, *_cgroup_memory_limits()]
    limits += [megabytes * 2**20 for megabytes in _numbers("SLURM_MEM_PER_NODE")]
    limits += [megabytes * 2**20 * cpus for megabytes in _numbers("SLURM_MEM_PER_CPU")]
    return max(1, min(cpus, min(limits) // WORKER_MEMORY - 1))


def _numbers(*variables: str) -> list[int]:
    """Slurm writes 0 for 'no limit'."""
    return [int(text) for name in variables if (text := os.environ.get(name, "")).isdigit() and int(text)]


def _cgroup_memory_limits() -> list[int]:
    """Limits on this process's control group and its ancestors, which is where batch systems set them."""
    membership = Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            files.append(Path("/sys/fs/cgroup", folder, "memory.max"))
            files.append(Path("/sys/fs/cgroup/memory", folder, "memory.limit_in_bytes"))
    texts = [file.read_text().strip() for file in set(files) if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]
