"""micro_vmm.py booted|restored FILE: maps a file of a guest's RAM as Firecracker does, until its input ends.

The regions are mapped one by one, and the kernel chooses where. A booted guest's are anonymous, and
a restored one's are private mappings of the file, of which no page has been touched."""

import contextlib
import mmap
import os
import sys

BELOW_HOLE = 3 << 30
MAP_NORESERVE = 0x4000

way, path = sys.argv[1:]
fd = os.open(path, os.O_RDONLY)
regions = [(0, BELOW_HOLE), (BELOW_HOLE, os.fstat(fd).st_size - BELOW_HOLE)]
flags = mmap.MAP_PRIVATE | MAP_NORESERVE
if way == "restored":
    ram = [mmap.mmap(fd, size, flags, offset=offset) for offset, size in regions]
else:
    ram = [mmap.mmap(-1, size, flags) for _, size in regions]
    for region, (offset, size) in zip(ram, regions, strict=True):
        at = offset
        # Seeking for data fails after the last of it.
        with contextlib.suppress(OSError):
            while (at := os.lseek(fd, at, os.SEEK_DATA)) < offset + size:
                end = min(os.lseek(fd, at, os.SEEK_HOLE), offset + size)
                region[at - offset : end - offset] = os.pread(fd, end - at, at)
                at = end
print("ready", flush=True)
sys.stdin.read()
