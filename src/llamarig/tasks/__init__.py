"""The tasks, for the command line and for a project's own tasks.py. Only the names in `__all__` are public.

A task parses its arguments, calls one workflow, and prints. Workflows and views are imported inside the tasks, so that
each task loads only the code that it uses.
"""

from typing import Any

from invoke.collection import Collection
from invoke.tasks import Task

import llamarig
from llamarig.tasks import help_text
from llamarig.tasks.backup import backup, restore
from llamarig.tasks.deploy import deploy, destroy, plan, provision, try_
from llamarig.tasks.gateway import connect, key
from llamarig.tasks.measure import bench, fit, tune
from llamarig.tasks.monitor import alert, page, usage
from llamarig.tasks.program import Llamarig
from llamarig.tasks.service import cancel, logs, pause, restart, start, status, stop, switch, why
from llamarig.tasks.setup import doctor, import_, init, roles
from llamarig.tasks.update import history, outdated, prune, rebuild, refresh, rollback, schedule

__all__ = [
    "alert", "backup", "bench", "cancel", "collection", "connect", "deploy", "destroy", "doctor", "fit",
    "history", "import_", "init", "key", "logs", "outdated", "page", "pause", "plan", "provision", "prune", "rebuild",
    "refresh", "restart", "restore", "roles", "rollback", "schedule", "start", "status", "stop", "switch", "try_",
    "tune", "usage", "why",
]  # fmt: skip


def collection(*extra: "Task[Any]") -> Collection:
    """Returns all of llamarig's tasks and those given, for `namespace` in a tasks.py."""
    builtin = [task for tasks in help_text.grouped_tasks().values() for task in tasks]
    namespace = Collection(*builtin, help_text.help_, *extra)
    help_text.set_siblings(namespace)
    return namespace


def main() -> None:
    Llamarig(
        version=llamarig.__version__,
        namespace=collection(),
        name="llamarig",
        binary="llamarig",
        binary_names=["llamarig"],
    ).run()


collection()  # This sets `siblings`, so that a task imported by itself knows which arguments name another task.
