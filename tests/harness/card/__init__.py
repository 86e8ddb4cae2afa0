"""Simulated cards, on which a real CUDA build of llama-server loads a model.

Real: discovery, placement, the server's own --fit, every buffer's size, and running out of memory. Not real: kernels,
so every answer is noise, and speed. The CUDA context and what first use adds are sizes that a test sets.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from harness import parts
from harness.card import smi
from harness.project import eventually, free_port, http

SOURCE = Path(__file__).with_name("card.c")
MODELS = {  # the MiB that CUDA sees, the compute capability, and the name
    "3090": "24126, 86, NVIDIA GeForce RTX 3090",
    "4090": "24080, 89, NVIDIA GeForce RTX 4090",
    "5090": "32102, 120, NVIDIA GeForce RTX 5090",
    "5060ti": "15848, 120, NVIDIA GeForce RTX 5060 Ti",
    "spark": "120000, 121, NVIDIA GB10",
}
SPARK_TOTAL_MIB = 124546
CONDA_BUILDS = {12: "llama.cpp ==7880 cuda129*", 13: "llama.cpp ==7700 cuda130*"}


@dataclass(frozen=True)
class Build:
    server: Path
    cuda_code: Path  # the file that calls CUDA
    toolkit: Path


def conda_build(major=12):
    root = parts.conda(
        f"llama-cuda{major}", CONDA_BUILDS[major], "cuda-cudart-dev", "cuda-crt-dev_linux-64", cuda="13.0"
    )
    return Build(root / "bin/llama-server", next(root.glob("*/libggml-cuda.so")), root)


def library(build):
    """card.c, and `return 0` for every other CUDA function that the build calls."""
    written = SOURCE.read_text()
    called = re.findall(r" U ((?:__)?cu[A-Za-z]\w+)", parts.run("nm", "-D", "--undefined-only", build.cuda_code))
    stubs = "".join(f"int {name}(void) {{ return 0; }}\n" for name in called if f"{name}(" not in written)
    headers = next(build.toolkit.glob("targets/*/include"))

    def make(staged):
        options = ["-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1", "-o", staged]
        parts.run("cc", SOURCE, "-x", "c", "-", *options, input=stubs)

    name = hashlib.sha256(f"{written}{stubs}{headers}".encode()).hexdigest()[:12]
    return parts.cached(parts.CACHE / f"cards/{name}.so", make)


class Cards:
    def __init__(self, folder, *models):
        self.folder = folder
        (folder / "held").mkdir(parents=True, exist_ok=True)
        (folder / "nvidia-smi").write_text(f"#!{sys.executable} -IS\n{Path(smi.__file__).read_text()}")
        (folder / "nvidia-smi").chmod(0o755)
        self.fit(*models)
        self.set_overhead()

    def set_overhead(self, context=300, kernels=75, growth=100):
        """MiB: see card.c."""
        (self.folder / "overhead").write_text(f"{context} {kernels} {growth}")

    def driver_env(self, build):
        """For a host whose programs find the driver's library, as llamarig must to measure a context."""
        if not (link := self.folder / "libcuda.so.1").exists():
            link.symlink_to(library(build))
        return {"LD_LIBRARY_PATH": str(self.folder), "CARD_FOLDER": str(self.folder)}

    def fit(self, *models):
        (self.folder / "cards").write_text("".join(f"{MODELS[each]}\n" for each in models))

    def env(self, build):
        """For a service."""
        return {"LD_PRELOAD": str(library(build)), "CARD_FOLDER": str(self.folder), "GGML_CUDA_DISABLE_GRAPHS": "1"}

    def held_mib(self, pid):
        return smi.holders(self.folder).get(pid, [0] * 8)

    def free_mib(self, index=0):
        usable = int((self.folder / "cards").read_text().splitlines()[index].partition(",")[0])
        return usable - sum(sizes[index] for sizes in smi.holders(self.folder).values())

    @contextlib.contextmanager
    def occupied(self, program, *mibs):
        """Another program holds this much of each card meanwhile. Yields its PID."""
        shutil.copy(shutil.which("sleep"), self.folder / program)
        with (
            parts.running(self.folder / program, 3600) as child,
            (self.folder / f"held/{child.pid}").open("wb", buffering=0) as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(smi.HELD.pack(*(mib << 20 for mib in (*mibs, *[0] * 8)[:8])))
            yield child.pid

    def load(self, build, *words, env=()):
        """Starts a server by hand and has it read two batches. Returns its MiB on each card, or None, and its log."""
        port, log = free_port(), self.folder / "server.log"
        argv = [build.server, "--host", "127.0.0.1", "--port", port, "--no-warmup", *words]

        def answers():
            with contextlib.suppress(OSError):
                return http("GET", f"http://127.0.0.1:{port}/health").ok

        variables = {**os.environ, **self.env(build), **dict(env)}
        with log.open("w") as output, parts.running(*argv, stdout=output, env=variables) as child:
            eventually(lambda: child.poll() is not None or answers(), 600)
            try:
                for token in (300, 301):
                    http("POST", f"http://127.0.0.1:{port}/completion", json={"prompt": [token] * 512, "n_predict": 1})
            except OSError:
                return None, log.read_text(errors="replace")
            return self.held_mib(child.pid), log.read_text(errors="replace")

    @contextlib.contextmanager
    def as_the_hosts_memory(self):
        """Yields the start of a command line under which /proc/meminfo is a Spark's, less what its card holds.

        Its driver has memory pools, which keep `pooled_mib`.
        """
        if os.getuid():
            parts.unavailable("A simulated Spark needs root, to mount its /proc/meminfo.")
        file, done = self.folder / "meminfo", threading.Event()
        (self.folder / "driver/nvidia").mkdir(parents=True, exist_ok=True)
        (self.folder / "driver/nvidia/params").write_text("EnableMSI: 1\nEnableSystemMemoryPools: 529\n")
        self.pooled_mib = 0

        def write():
            figures = {"MemTotal": SPARK_TOTAL_MIB, "MemAvailable": self.free_mib() - self.pooled_mib, "SwapFree": 0}
            figures["AnonPages"] = 2000
            with file.open("r+") as opened:  # in place, since it is mounted
                opened.write("".join(f"{name}: {mib << 10:12d} kB\n" for name, mib in figures.items()))

        def follow():
            while not done.wait(0.1):
                write()

        file.touch()
        write()
        (follower := threading.Thread(target=follow)).start()
        try:
            mounts = 'mount --bind "$0/meminfo" /proc/meminfo && mount --bind "$0/driver" /proc/driver'
            yield ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', str(self.folder)]
        finally:
            done.set()
            follower.join()
