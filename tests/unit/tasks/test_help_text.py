"""The help of the command line."""

from harness.parts import run
from harness.project import BIN
from llamarig import tasks
from llamarig.tasks import collection


def test_every_task_explains_each_option_and_shows_an_example():
    for name, task in collection().tasks.items():
        assert f"Example: invoke {name}" in task.__doc__.replace("llamarig", "invoke")
        assert all(argument.help for argument in task.get_arguments())


def test_version_help_and_completion():
    assert run(BIN / "llamarig", "--version").startswith("llamarig 0.")
    assert "--file" in run(BIN / "llamarig", "import", "--help")
    assert "--host" in run(BIN / "llamarig", "--complete", "--", "llamarig", "deploy", "--").split()
    assert "llamarig --complete" in run(BIN / "llamarig", "--print-completion-script", "bash")


def test_every_task_but_help_is_public():
    public = {getattr(tasks, name).name for name in tasks.__all__ if name != "collection"}
    assert public == collection().tasks.keys() - {"help"}
