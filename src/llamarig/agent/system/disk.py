"""Linux's own calls on open files."""

import os


def release_cache(descriptor: int) -> None:
    """On a Spark the page cache competes with the GPU. Only clean pages can go."""
    os.fdatasync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def allocate(descriptor: int, offset: int, size: int) -> None:
    """Takes real blocks, which a file system cannot compress away or leave as a hole."""
    os.posix_fallocate(descriptor, offset, size)
