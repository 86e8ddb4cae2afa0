"""Builds llama-server with CMake, without starving the servers that are running."""

import re
import shutil
from pathlib import Path

from llamarig.agent.jobs import build_progress, checkout, conda, space, webpage
from llamarig.agent.jobs.compile_times import CompileTimes
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import background, machine, unified_memory
from llamarig.common import commands, files, signatures
from llamarig.common.errors import BrokenEngine, Cancelled, RigError
from llamarig.protocol.jobs import ALL_KERNELS, CHOSEN_KERNELS, Build

MIB_PER_CPU_JOB = 1200
MIB_PER_GPU_JOB = 2500
RESERVE_MIB = 1024
KERNEL_PREFIX = "fattn-vec-instance-"
SOURCE_SUFFIXES = (".c", ".cpp", ".cu", ".cuh", ".h", ".hpp")
# The disk space that objects, their copies in ccache and binaries take, as a multiple of the source files' size.
DISK_PER_CPU_SOURCE, DISK_PER_GPU_SOURCE = 20, 50


def run(context: Context, work: Build) -> None:
    background.lower_priority()
    if work.toolkit:
        conda.run(context, work.toolkit)
    lock_file = context.rig.run_file(RunFile.BUILD_LOCK)
    if files.is_locked(lock_file):
        context.phase("waiting for another build")
    # The compilers and npm inherit the lock, so that a rerun waits for those of a job that was killed.
    lock = files.take_lock(lock_file, wait=True)
    assert lock is not None
    target = context.rig.root / work.artefact
    if target.exists():
        return
    home = context.rig.root / "builds" / target.name
    home.mkdir(exist_ok=True)
    try:
        space.require(context, 0, f"the source of {work.pin.short}", phase="starting")
        checkout.check_out(context, work.url, work.pin, home / "source")
        _require_space(context, work, home / "source")
        _configure(context, work, home, lock)
        _compile(context, work, home, lock)
        _publish(home / "build/bin", target)
    finally:
        files.remove(home)  # the compiler cache has what is worth keeping


def parallel_jobs(cores: int, available_mib: int, for_gpu: bool) -> int:
    mib_per_job = MIB_PER_GPU_JOB if for_gpu else MIB_PER_CPU_JOB
    fitting = (available_mib - RESERVE_MIB) // mib_per_job
    return max(1, min(cores, fitting))


def _require_space(context: Context, work: Build, source: Path) -> None:
    size = sum(file.lstat().st_size for file in source.rglob("*") if file.suffix in SOURCE_SUFFIXES)
    factor = DISK_PER_GPU_SOURCE if _is_for_gpu(work) else DISK_PER_CPU_SOURCE
    space.require(context, size * factor, f"a build of {work.pin.short}", phase="starting")


def _is_for_gpu(work: Build) -> bool:
    return any(re.fullmatch(r"-DGGML_(CUDA|HIP|HIPBLAS)=ON", option) for option in work.cmake)


def _environment(context: Context, work: Build, home: Path) -> dict[str, str]:
    env = dict(work.env)
    if shutil.which("ccache"):
        env |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "CUDA", "HIP")}
        # Relative paths let the cache hit across build directories.
        env |= {"CCACHE_DIR": f"{context.rig.root}/cache/ccache", "CCACHE_BASEDIR": str(home), "CCACHE_NOHASHDIR": "1"}
        if work.pin.clean_builds:
            env["CCACHE_RECACHE"] = "1"
    return env


def _configure(context: Context, work: Build, home: Path, lock: int) -> None:
    env = _environment(context, work, home)
    build = str(home / "build")
    page_options = webpage.provide(context, work, home / "source", lock)
    context.phase("configuring")
    configure = ["cmake", "-S", str(home / "source"), "-B", build, *work.cmake, *page_options]
    configure += _kernel_options(context, work, home / "source")
    try:
        context.run(configure, f"CMake could not configure {work.pin.short}.", env, keep_open=[lock])
    except RigError as error:
        if isinstance(error, Cancelled) or signatures.match(error.detail):
            raise
        raise BrokenEngine(error.cause, error.remedy, error.detail) from error
    if "OPENSSL_INCLUDE_DIR-NOTFOUND" in files.read(home / "build/CMakeCache.txt"):
        context.status.warnings.append(
            f"{work.pin.short} is built without TLS, so it cannot fetch images from https URLs. "
            "Install OpenSSL's headers (libssl-dev), and run `rebuild --clean`."
        )


def _kernel_options(context: Context, work: Build, source: Path) -> list[str]:
    """Returns the CMake options for the default flash-attention kernels and those for the services' cache types."""
    if not work.cache_pairs:
        return []
    default = re.search(rf'\({CHOSEN_KERNELS} +"([^"]*)"', files.read(source / "ggml/CMakeLists.txt"))
    if not default:  # this commit is older than that option
        return [f"-D{ALL_KERNELS}=ON"]
    available = {file.stem.removeprefix(KERNEL_PREFIX) for file in source.glob(f"ggml/**/{KERNEL_PREFIX}*.cu")}
    for pair in sorted(set(work.cache_pairs) - available):
        context.status.warnings.append(
            f"{work.pin.short} has no flash-attention kernel for the cache types {pair}, so they may be slow."
        )
    pairs = [*default[1].split(";"), *(pair for pair in work.cache_pairs if pair in available)]
    return [f"-D{CHOSEN_KERNELS}={';'.join(dict.fromkeys(pairs))}"]


def _compile(context: Context, work: Build, home: Path, lock: int) -> None:
    env = _environment(context, work, home)
    build = home / "build"
    cmake = ["cmake", "--build", str(build)]
    available = commands.run([*cmake, "--target", "help"]).output
    targets = ["llama-server", *(name for name in work.extra_targets if f"\n{name}: " in available)]
    compilers = commands.run([*cmake, "--", "-t", "commands", *targets]).output
    durations = CompileTimes(context.rig.root, work.url)
    durations.put_slowest_first(build)

    jobs = parallel_jobs(machine.cores(), unified_memory.available_mib(), _is_for_gpu(work))
    while True:
        command = [*cmake, "--parallel", str(jobs), "--target", *targets]
        try:
            with build_progress.reported(context, build, compilers, durations, jobs):
                context.run(command, f"Commit {work.pin.short} does not compile.", env, keep_open=[lock])
            return
        except Cancelled:
            raise
        except RigError as error:
            signature = signatures.match(error.detail)
            if not signature:
                raise BrokenEngine(error.cause, error.remedy, error.detail) from error
            if signature.name != "compiler-killed" or jobs == 1:
                raise
            jobs //= 2
        finally:
            durations.save(build)


def _publish(binaries: Path, target: Path) -> None:
    if not (binaries / "llama-server").is_file():
        raise BrokenEngine("The build made no bin/llama-server.", "Check the engine's URL, ref and CMake options.")
    staged = target.with_name(f".{target.name}")
    files.remove(staged)
    shutil.copytree(binaries, staged / "bin")
    link_rpc_server(staged / "bin")
    files.publish(staged, target)


def link_rpc_server(binaries: Path) -> None:
    """Gives the RPC server its older name, under which workers are started."""
    if (binaries / "ggml-rpc-server").exists() and not (binaries / "rpc-server").exists():
        (binaries / "rpc-server").symlink_to("ggml-rpc-server")
