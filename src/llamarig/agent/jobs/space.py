"""Refuses work that would fill the disk under the running services."""

from llamarig.agent.jobs import runner
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol import failures

RESERVE = 64 << 20  # for logs and state


def require(context: Context, size: int, purpose: str, phase: str = "downloading") -> None:
    """Reserves disk space and starts the phase, or raises RigError. Counts what other jobs have yet to write."""
    rig = context.rig
    others = [job.id for job in runner.unfinished(rig) if job.running and runner.folder(rig, job.id) != context.home]
    with files.locked(rig.run_file(RunFile.DISK_SPACE_LOCK)):
        statuses = runner.follow(rig, others, 0).values()
        reserved = sum(status.total - status.done for status in statuses if status.fills_disk)
        free = files.free_bytes(rig.root) - reserved
        if size + RESERVE > free:
            raise RigError(
                f"There is not enough disk space for {purpose}: it needs {(size + RESERVE) / 2**30:.2f} GiB, "
                f"and {max(0, free) / 2**30:.2f} GiB is free under {rig.root}.",
                failures.FREE_SPACE,
            )
        context.phase(phase, size, "bytes", fills_disk=True)
