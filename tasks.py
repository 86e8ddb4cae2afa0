"""The tasks of llamarig, and this repository's own."""

import shlex
import sys
from pathlib import Path

from invoke import Context, task

from llamarig.tasks import collection


def _run(context: Context, *commands: str) -> None:
    with context.cd(Path(__file__).parent):
        for command in commands:
            context.run(f"{shlex.quote(str(Path(sys.executable).parent))}/{command}", in_stream=False)


@task(
    help={
        "slow": "Run only the slow tests, such as those that build real llama.cpp source.",
        "only": "A pytest -k expression.",
    }
)
def test(context: Context, slow: bool = False, only: str = "") -> None:
    """Run the tests.

    Example: ./run test --only inventory
    """
    parallel = ["--numprocesses=3", "--dist=loadgroup", "--no-loadscope-reorder"]  # tests/conftest.py has the order
    _run(context, shlex.join(["pytest", *parallel, *(["-m", "slow"] if slow else []), "-k", only]))


@task
def lint(context: Context) -> None:
    """Check style, types and layers.

    Example: ./run lint
    """
    _run(context, "ruff check .", "ruff format --check .", "mypy", "lint-imports --no-cache")


@task(help={"name": "A file in benchmarks/, without .py."})
def benchmark(context: Context, name: str) -> None:
    """Run a benchmark. It needs what the tests need, and an otherwise idle machine.

    Example: ./run benchmark noop
    """
    with context.prefix("export PYTHONPATH=tests"):
        _run(context, shlex.join(["python", f"benchmarks/{name}.py"]))


namespace = collection(test, lint, benchmark)
