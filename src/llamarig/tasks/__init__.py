"""The command line. A task parses its arguments, calls one workflow, and prints.

Workflows and views are imported inside the tasks, so that each pays only for what it uses.
"""

from typing import Any

from invoke.collection import Collection
from invoke.tasks import Task

import llamarig
from llamarig.tasks import help_text
from llamarig.tasks.program import Llamarig


def collection(*more: "Task[Any]") -> Collection:
    ours = [each for tasks in help_text.grouped_tasks().values() for each in tasks]
    everything = Collection(*ours, help_text.help_, *more)
    help_text.introduce(everything)
    return everything


def main() -> None:
    Llamarig(
        version=llamarig.__version__,
        namespace=collection(),
        name="llamarig",
        binary="llamarig",
        binary_names=["llamarig"],
    ).run()
