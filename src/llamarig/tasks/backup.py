"""backup and restore."""

from pathlib import Path

from invoke.context import Context

from llamarig.common.errors import InputError
from llamarig.tasks.definition import task
from llamarig.tasks.task_run import TaskRun


@task(dry=False, positionals=("file",), file="Where to write it. It holds the hosts' API keys, so keep it out of git.")
def backup(_: Context, file: str | None = None, host: str = "all", json: bool = False) -> None:
    """Save what only the hosts know: keys, which services run, history and usage.

    Example: invoke backup ~/lab.backup
    """
    from llamarig.workflows import backup as workflow

    run = TaskRun("backup", host, json=json)
    run.recap(workflow.backup(run.lab, run.hosts, _path("backup", file)))


@task(
    dry=False,
    positionals=("file",),
    file="What `backup` wrote.",
    from_="Give the host what this other one had, such as a machine that has died.",
)
def restore(_: Context, file: str | None = None, host: str = "all", json: bool = False, from_: str = "") -> None:
    """Give hosts back what a backup has and they have lost. It works before or after `deploy`.

    Example: invoke restore ~/lab.backup --host spark
    """
    from llamarig.workflows import backup as workflow

    run = TaskRun("restore", host, json=json)
    hosts = [run.one_host("--from")] if from_ else run.hosts
    run.recap(workflow.restore(run.lab, hosts, _path("restore", file), from_))


def _path(task_name: str, file: str | None) -> Path:
    if not file:
        raise InputError(f"`{task_name}` needs a file.", f"For example: {task_name} ~/lab.backup")
    return Path(file).expanduser().resolve()
