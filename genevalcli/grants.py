"""The limits that control groups (versions 1 and 2) and SLURM put on this process."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS = Path("/proc/self")
MEBIBYTE = 1 << 20


def granted_cores() -> Iterator[int]:
    for group in _groups(PROCESS, "cpu"):
        quota = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            yield math.ceil(quota[0] / quota[1])
    if cores := _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE"):
        yield cores


def granted_memory() -> Iterator[int]:
    """In bytes. Past `memory.high` a process is not killed, but it crawls."""
    for group in _groups(PROCESS, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _numbers(group / name)
    cores = _variable("SLURM_CPUS_ON_NODE") or _variable("SLURM_CPUS_PER_TASK") or 1
    if size := _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * cores:
        yield size * MEBIBYTE


@cache
def _groups(process: Path, controller: str) -> list[Path]:
    """The folders of this process's group and of every group above it, since all of them bind."""
    folders: list[Path] = []
    own: dict[str, Path] = {}  # By controller. Version 2 has one group, and names none.
    for line in _text(process / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(group))
    for line in _text(process / "mountinfo").splitlines():
        mount, _, system = line.partition(" - cgroup")
        if system.startswith("2 "):
            group_path = own.get("")
        elif system and controller in system.split()[-1].split(","):
            group_path = own.get(controller)
        else:
            continue
        # A container is shown only the part of the tree below `root`.
        root, top = (Path(_unescaped(field)) for field in mount.split()[3:5])
        inside = group_path and group_path.is_relative_to(root) and ".." not in group_path.parts
        below = group_path.relative_to(root) if group_path and inside else Path()
        folders += [top / path for path in (below, *below.parents)]
    return folders


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _numbers(path: Path) -> list[int]:
    """No limit is written as `max` or -1."""
    return [int(word) for word in _text(path).split() if word.isdecimal() and int(word)]


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0
