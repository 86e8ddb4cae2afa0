"""Solves a conda-forge environment for a host, which may have another CPU than the controller."""

import asyncio
from typing import Any

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from llamarig.common import files
from llamarig.common.errors import InputError, RigError
from llamarig.protocol.pins import EnginePin

PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
PACKAGE = "llama.cpp"


def resolve(spec: str, cpu: str, glibc: str, cuda: str) -> EnginePin:
    virtual = {"__unix": "0", "__linux": "5.10", "__glibc": glibc or "2.28"}
    if cuda:
        virtual["__cuda"] = cuda
    provided = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in virtual.items()
    ]
    platforms: list[Any] = [PLATFORMS.get(cpu, f"linux-{cpu}"), "noarch"]
    try:
        wanted = rattler.MatchSpec(spec if spec.startswith(PACKAGE) else f"{PACKAGE} {spec}", strict=False)
        gateway = rattler.Gateway(cache_dir=files.cache_folder() / "conda")
        records = asyncio.run(rattler.solve(["conda-forge"], [wanted], gateway, platforms, virtual_packages=provided))
    except (InvalidMatchSpecError, SolverError) as error:
        raise InputError(f"conda-forge has no `{spec}` for this host.", "Check the spec.", str(error)) from None
    except Exception as error:  # rattler's errors share no base class
        raise RigError("Cannot reach conda-forge.", "Check the connection.", str(error)) from None
    packages = sorted(f"{record.name.normalized} =={record.version} {record.build}" for record in records)
    engine = next(record for record in records if record.name.normalized == PACKAGE)
    return EnginePin(spec, f"{engine.version} {engine.build}", packages=packages)
