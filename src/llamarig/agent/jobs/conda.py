"""Installs a conda-forge environment: a prebuilt llama.cpp, or a private CUDA toolkit."""

import asyncio

from llamarig.agent.jobs import libraries, space
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import CondaEnvironment

UNPACKED_FACTOR = 5


def run(context: Context, work: CondaEnvironment) -> None:
    target = context.rig.root / work.artefact
    with files.locked(context.rig.run_file(RunFile.CONDA_LOCK)):
        if target.exists():
            return
        libraries.provide(context, libraries.CONDA)
        try:
            asyncio.run(_install(context, work))
        except (RigError, OSError):
            raise
        except Exception as error:  # rattler's errors share no base class
            raise RigError(
                f"conda-forge could not supply {work.specs[0]}.",
                "Check the host's connection. If the package is gone, `rebuild` pins a current one.",
                str(error),
            ) from error


async def _install(context: Context, work: CondaEnvironment) -> None:
    import rattler

    target = context.rig.root / work.artefact
    cache = context.rig.root / "cache/conda"
    context.phase("choosing conda-forge's packages")
    records = await rattler.solve(
        ["conda-forge"],
        work.specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    space.require(context, UNPACKED_FACTOR * sum(record.size or 0 for record in records), "conda's packages")
    context.phase(f"installing {len(records)} packages")
    staged = target.with_name(f".{target.name}")
    files.remove(staged)
    await rattler.install(
        records, staged, cache_dir=cache / "packages", show_progress=False, alternative_target_prefix=target
    )
    files.publish(staged, target)
