"""The tasks of llamarig, and this repository's own."""

import shlex
import sys
from pathlib import Path

from invoke import Context, Exit, task

from llamarig.tasks import collection


def _run(context: Context, *commands: str) -> None:
    with context.cd(Path(__file__).parent):
        for command in commands:
            context.run(f"{shlex.quote(str(Path(sys.executable).parent))}/{command}", in_stream=False)


@task(
    help={
        "unit": "Only the unit tests, in about a minute.",
        "all": "All that CI runs, in under an hour. The test hosts need root.",
        "rest": "Those of --all that a run without options leaves out.",
        "slow": "Only the slow tests, such as those that build real llama.cpp source.",
        "only": "A pytest -k expression. Alone, it chooses from --all.",
    },
    auto_shortflags=False,
)
def test(
    context: Context, unit: bool = False, all: bool = False, rest: bool = False, slow: bool = False, only: str = ""
) -> None:
    """Run the unit tests and the main paths on a real server. That needs no root, and takes about five minutes.

    Example: ./run test --only inventory
    """
    sizes = {"unit": unit, "not slow": all, "not (smoke or slow)": rest, "slow": slow}
    chosen = [marks for marks, is_chosen in sizes.items() if is_chosen] or ["not slow" if only else "smoke"]
    if len(chosen) > 1:
        raise Exit("Give only one of --unit, --all, --rest and --slow.", code=2)
    parallel = ["--numprocesses=3", "--dist=loadgroup", "--no-loadscope-reorder"]  # tests/conftest.py has the order
    has_two_parts = (all or rest) and not only
    selection = ["tests/unit"] if unit else ["-m", f"({chosen[0]}) and not alone" if has_two_parts else chosen[0]]
    _run(context, shlex.join(["pytest", *parallel, *selection, "-k", only]))
    if has_two_parts:
        _run(context, "pytest -m alone")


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
