"""Gathers all facts about a host in one call."""

import os
import pwd
import time
from pathlib import Path

from llamarig.agent.gateway import registry_store
from llamarig.agent.jobs import runner
from llamarig.agent.probe import containers, health, services
from llamarig.agent.runtimes import salvage
from llamarig.agent.runtimes.foreign import discovery
from llamarig.agent.store import outbox
from llamarig.agent.store.controller_lock import Claim
from llamarig.agent.store.rig import PYTHON, Rig
from llamarig.agent.system import (
    amd,
    cuda,
    gauges,
    gpus,
    machine,
    nvidia,
    processes,
    sockets,
    toolchain,
    unified_memory,
)
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import supervision
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol import os_release
from llamarig.protocol.access import Access
from llamarig.protocol.cards import Cards
from llamarig.protocol.facts import Docker, Facts, ProbeRequest
from llamarig.protocol.names import POWER_UNIT_FILE, memlock_file
from llamarig.protocol.state import Wanted


def gather(rig: Rig, request: ProbeRequest) -> Facts:
    state, state_fault = salvage.state(rig)
    user = pwd.getpwuid(os.getuid())
    system = os_release.parse(files.read(os_release.FILE))
    programs = toolchain.programs()
    # These wait for a command or for the kernel, so they run side by side.
    nvidia_cards = Background(nvidia.query)
    driver_cuda = Background(cuda.newest_version)
    pooled = Background(unified_memory.pooled_mib)
    power = Background(nvidia.power) if request.power else None
    sensors = Background(nvidia.sensors) if request.load else None
    engine = Background(containers.observe) if request.docker else None
    installed = Background(
        machine.installed_packages, request.packages, os_release.package_manager(system.family, programs)
    )
    toolkits = Background(toolchain.toolkits)
    listeners = Background(sockets.listeners)
    holders = gpus.holders()
    foreign = discovery.find_all()
    running = services.observe(rig, state, holders, foreign, request.load)
    cards = Cards(nvidia_cards.result(), amd.cards())
    readings = None
    if sensors:
        servers = {name: server for name, facts in running.items() if facts.pid and (server := Process.find(facts.pid))}
        readings = gauges.of_cards(rig.root, servers, cards, holders, sensors.result())
    artefacts = rig.artefacts()
    return Facts(
        root=str(rig.root),
        home=str(Path.home()),
        user=user.pw_name,
        uid=user.pw_uid,
        gid=user.pw_gid,
        os=system.family,
        os_name=system.name,
        os_codename=system.codename,
        cpu=os.uname().machine,
        python=PYTHON,
        python_venv=machine.can_create_venv(),
        glibc=machine.glibc(),
        cores=machine.cores(),
        total_mib=processes.memory_mib("MemTotal"),
        available_mib=processes.memory_mib("MemAvailable") + pooled.result(),
        pooled_mib=pooled.result(),
        disk_free_mib=files.free_bytes(rig.root) >> 20,
        systemd=machine.runs_systemd(),
        linger=machine.lingers(user.pw_name),
        user_manager=machine.user_manager(),
        selinux=machine.enforces_selinux(),
        wsl_stops=machine.wsl_stops(),
        memlock_raised=os.path.exists(memlock_file(user.pw_uid)),
        memlock_mib=machine.inherited_memlock_mib(),
        commands=programs,
        compilers=toolchain.compilers(),
        packages=installed.result(),
        paths=machine.stamps(request.paths),
        nvidia=cards.nvidia,
        driver_cuda=driver_cuda.result(),
        amd=cards.amd,
        gpu_nodes=gpus.nodes(),
        power=power.result() if power else [],
        gauges=readings,
        power_unit=files.read(POWER_UNIT_FILE),
        toolkits=toolkits.result(),
        docker=engine.result() if engine else Docker(),
        listeners=listeners.result(),
        artefacts=artefacts,
        sizes=machine.sizes(rig.root, [path for path in artefacts if path.startswith("models/")]),
        jobs=runner.unfinished(rig),
        state=state,
        state_fault=state_fault,
        api_key_fault=rig.key_file.fault(),
        access=Access(registry_store.read(rig).people, rig.key_file.history()).without_hashes(),
        on_former_keys=[
            name
            for name in state.names(Wanted.RUNNING, Wanted.ON_DEMAND)
            if health.has_other_keys(rig, state.services[name])
        ],
        other_rigs=salvage.other_rigs(rig, state, request.locked_root),
        services=running,
        watchdog=supervision.running_version(rig),
        agent_digest=rig.agent_digest,
        holders=services.with_service_names(holders, running),
        foreign=foreign,
        alerts=outbox.delivery(rig, state.watchdog),
        task=Claim(rig).holder(),
        now=time.time(),
    )
