"""Keeps large files out of the page cache."""

import os


def release_cache(descriptor: int, up_to: int = 0) -> None:
    """Drops the file from the page cache, up to an offset, or to its end for 0.

    On a DGX Spark the page cache competes with the GPU. Only clean pages can be dropped, so it flushes first.
    """
    os.fdatasync(descriptor)
    os.posix_fadvise(descriptor, 0, up_to, os.POSIX_FADV_DONTNEED)
