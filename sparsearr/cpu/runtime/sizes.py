"""The sizes of this machine's data caches and memory. They choose block sizes, never the order of a sum."""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple


class Caches(NamedTuple):
    """Bytes in one core's first and second levels. The defaults are the least of current processors."""

    first: int = 32 << 10
    second: int = 512 << 10


@functools.cache
def caches(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> Caches:
    """As Linux lists them. A level that the system does not list gets its default."""
    sizes = dict(enumerate(Caches(), 1))
    for cache in folder.glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = kibibytes << 10
    return Caches(sizes[1], sizes[2])


@functools.cache
def host_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The machine's memory, or a container's share. Allocation succeeds beyond either."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows, which never overcommits
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int((cgroup / name).read_text()))
    return min((limit for limit in limits if limit > 0), default=None)
