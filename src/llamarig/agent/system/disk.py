"""Linux's own calls on open files."""

import os


def flush(descriptor: int) -> None:
    os.fdatasync(descriptor)


def release_cache(descriptor: int, up_to: int = 0) -> None:
    """On a Spark the page cache competes with the GPU. Only clean pages can go. 0 stands for the file's end."""
    flush(descriptor)
    os.posix_fadvise(descriptor, 0, up_to, os.POSIX_FADV_DONTNEED)


def allocate(descriptor: int, offset: int, size: int) -> None:
    """Takes real blocks, which a file system cannot compress away or leave as a hole."""
    os.posix_fallocate(descriptor, offset, size)
