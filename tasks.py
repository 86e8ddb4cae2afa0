"""The tasks of llamarig, and this repository's own."""

import os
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


@task(
    help={
        "source": "A folder with the source of llama.cpp or a fork. It is copied, and not changed.",
        "model": "A small GGUF that can chat, such as SmolLM2-135M-Instruct.",
        "report": "Where the report goes. What is built lies beside it meanwhile.",
    },
    positional=[],
    auto_shortflags=False,
)
def proof(context: Context, source: str = "", model: str = "", report: str = "reports/proof.md") -> None:
    """Try the whole product on this machine's GPU, and write a report. It needs no root and no network.

    Example: ./run proof --source ~/llama.cpp --model ~/SmolLM2-135M-Instruct-Q8_0.gguf
    """
    if not (source and model):
        raise Exit("Give --source, a folder with llama.cpp's source, and --model, a small GGUF.", code=2)
    here = Path(__file__).parent
    argv = [sys.executable, str(here / "benchmarks/proof.py"), source, model, report]
    # In place of this process, so that a signal reaches the one that must stop the servers.
    os.execve(argv[0], argv, os.environ | {"PYTHONPATH": str(here / "tests")})


namespace = collection(test, lint, benchmark, proof)
