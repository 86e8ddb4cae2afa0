"""The command line. A task parses its arguments, calls one workflow, and prints.

Workflows are imported inside the tasks, so that each pays only for what it uses.
"""

from typing import Any

from invoke.collection import Collection
from invoke.program import Program
from invoke.tasks import Task

import llamarig
from llamarig.tasks import deploying, keeping, measuring, operating, setting_up, updating


def collection(*more: "Task[Any]") -> Collection:
    modules = (setting_up, deploying, operating, updating, keeping, measuring)
    return Collection(*(each for module in modules for each in vars(module).values() if isinstance(each, Task)), *more)


def main() -> None:
    Program(
        version=llamarig.__version__,
        namespace=collection(),
        name="llamarig",
        binary="llamarig",
        binary_names=["llamarig"],
    ).run()
