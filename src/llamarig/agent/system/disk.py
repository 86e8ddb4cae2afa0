"""Linux-specific system calls on open files."""

import os


def flush(descriptor: int) -> None:
    os.fdatasync(descriptor)


def release_cache(descriptor: int, up_to: int = 0) -> None:
    """Drops the file from the page cache, up to an offset, or to its end for 0.

    On a DGX Spark the page cache competes with the GPU. Only clean pages can be dropped, so it flushes first.
    """
    flush(descriptor)
    os.posix_fadvise(descriptor, 0, up_to, os.POSIX_FADV_DONTNEED)


def allocate(descriptor: int, offset: int, size: int) -> None:
    """Allocates real blocks, which a file system cannot compress away or leave as a hole."""
    os.posix_fallocate(descriptor, offset, size)
