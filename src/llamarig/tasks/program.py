"""The `llamarig` command: Invoke, with the project's own tasks and llamarig's help text."""

import sys
from pathlib import Path

from invoke.collection import Collection
from invoke.exceptions import ParseError
from invoke.parser.argument import Argument
from invoke.program import Program
from invoke.tasks import Task

from llamarig.common import files
from llamarig.common.errors import suggest
from llamarig.tasks import help_text, terminal
from llamarig.tasks.definition import RigTask, speed_up_startup, task_names


class Llamarig(Program):
    def core_args(self) -> list[Argument]:
        return [*super().core_args(), *self.task_args()]

    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:
        try:
            try:
                super().run(argv, exit)
            finally:
                print(end="", flush=True)  # Invoke's own output, such as --list, is still in the buffer
        except BrokenPipeError:  # help is printed outside any task
            terminal.discard_output()
            sys.exit(1)

    def parse_collection(self) -> None:
        speed_up_startup()
        super().parse_collection()
        if folder := self._folder_with_tasks():
            self._add_tasks_of(folder)

    def parse_tasks(self) -> None:
        words = self.core.unparsed
        names = task_names(self.collection)
        if words and words[0] not in names:
            raise ParseError(f"There is no task or option '{words[0]}'. {suggest(words[0], names)}")
        if words[1:2] == ["--dry"] and isinstance(self.collection[words[0]], RigTask):
            del words[1]  # in `deploy --dry spark`, Invoke would take it for the host
            self.args.dry.value = True
        try:
            super().parse_tasks()
        except ParseError as error:
            task = error.context.name if error.context else ""
            raise ParseError(f"{error} `llamarig help {task}` lists its options.") from None

    def print_help(self) -> None:
        help_text.print_overview(self.collection)

    def print_task_help(self, name: str) -> None:
        help_text.print_task_help(self.collection[name], self.parser.contexts[name])

    def _folder_with_tasks(self) -> Path | None:
        """Returns the project's folder, if its tasks.py uses llamarig."""
        from llamarig.config.ansible.sources import find_root

        root = find_root(Path(self.args["search-root"].value or Path.cwd()))
        return root if root and "llamarig" in files.read(root / "tasks.py") else None

    def _add_tasks_of(self, folder: Path) -> None:
        """Adds the tasks of the folder's tasks.py. None replaces one of llamarig's, and a broken file only warns."""
        try:
            module, _ = self.loader_class(config=self.config, start=str(folder)).load("tasks")  # type: ignore[call-arg]
            custom = Collection.from_module(module)
        except Exception as error:
            terminal.warning(f"The tasks of {folder}/tasks.py are left out, as it fails with {error!r}.")
            return
        self.config.set_project_location(folder)
        self.config.load_project()
        self.collection.configure(custom.configuration())
        unlisted = {value.name: value for value in vars(module).values() if isinstance(value, Task)}
        for name, task in {**unlisted, **custom.tasks}.items():
            if self.collection.transform(name) not in task_names(self.collection):
                self.collection.add_task(task, name)
        for name, inner in custom.collections.items():
            if name not in task_names(self.collection):
                self.collection.add_collection(inner, name)
        help_text.set_siblings(self.collection)
