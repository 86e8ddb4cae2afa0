"""The gateway's process. It can start beside its predecessor, which then finishes its requests and exits."""

import argparse
import asyncio
import contextlib
import ctypes
import os
import resource
import signal
import sys

from llamarig.agent.gateway import handover
from llamarig.agent.gateway.application import Application
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage.recorder import Recorder
from llamarig.common.errors import RigError

TICK_SECONDS = 0.1
STEER_SECONDS = 1  # for the connections that were on their way to this process when its successor took over
STOP_SECONDS = 2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def run(rig: Rig, argv: list[str]) -> None:
    parser = argparse.ArgumentParser("gateway")
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--tls", action="store_true")
    options = parser.parse_args(argv)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    _tune_malloc()
    try:
        asyncio.run(_serve(rig, options.host, options.port, options.tls))
    except (RigError, OSError) as error:
        sys.exit(f"The gateway cannot start. {error}")


def _tune_malloc() -> None:
    """Makes glibc reuse the memory of normal bodies, which halves the delay at 400 KB, and free that of large ones."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 2 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 4 << 20)


async def _serve(rig: Rig, address: str, port: int, tls: bool) -> None:
    loop = asyncio.get_running_loop()
    stopping, replaced = asyncio.Event(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_signal_handler(handover.FINISH, lambda: loop.call_later(STEER_SECONDS, replaced.set))
    recorder = Recorder(rig)
    application = Application(rig, recorder, tls)
    listener, services = application.listener, application.services
    handover.take_over(rig, listener.bind(address, port))
    health_records.log(f"listening on {address}, port {port}, as process {os.getpid()}")
    while not stopping.is_set() and (listener.socket or listener.open or services.relays):
        application.tick()
        await asyncio.sleep(TICK_SECONDS)
        if replaced.is_set() and listener.socket:
            health_records.log(f"process {os.getpid()} was replaced, and finishes its {len(services.relays)} requests")
            listener.close()
            services.dispatcher.close()
    services.is_stopping = True
    listener.close()
    for connection in list(listener.open):
        connection.end()
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(listener.server.shutdown(STOP_SECONDS / 4), STOP_SECONDS)
    recorder.close(STOP_SECONDS)
    os._exit(0)  # a DNS lookup may hang in its thread, and would block a normal exit
