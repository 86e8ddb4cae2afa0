"""Every fact about a host, in one go."""

import os
import pwd
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llamarig.common import files
from llamarig.host import nvidia, processes, salvage, sockets
from llamarig.host.jobs import runner
from llamarig.host.probe import containers, services, system, toolchain
from llamarig.host.rig import PYTHON, Rig
from llamarig.host.watchdog import supervision
from llamarig.protocol.facts import Docker, Facts, Questions
from llamarig.protocol.names import memlock_file


def gather(rig: Rig, questions: Questions) -> Facts:
    state, state_fault = salvage.state(rig)
    user = pwd.getpwuid(os.getuid())
    with ThreadPoolExecutor(4) as pool:
        gpus = pool.submit(nvidia.query)
        engine = pool.submit(containers.observe) if questions.docker else None
        toolkits = pool.submit(toolchain.toolkits)
        holders, artefacts = nvidia.holders(), rig.artefacts()
        running = services.observe(rig, state, holders)
        return Facts(
            root=str(rig.root),
            home=str(Path.home()),
            user=user.pw_name,
            uid=user.pw_uid,
            gid=user.pw_gid,
            os=system.family(),
            cpu=os.uname().machine,
            python=PYTHON,
            python_venv=system.can_make_environments(),
            glibc=system.glibc(),
            cores=len(os.sched_getaffinity(0)),
            total_mib=processes.memory_mib("MemTotal"),
            available_mib=processes.memory_mib("MemAvailable"),
            disk_free_mib=files.free_bytes(rig.root) >> 20,
            systemd=os.path.isdir("/run/systemd/system"),
            linger=os.path.exists(f"/var/lib/systemd/linger/{user.pw_name}"),
            user_manager=system.user_manager(),
            memlock_raised=os.path.exists(memlock_file(user.pw_uid)),
            memlock_mib=system.inherited_memlock_mib(),
            commands=toolchain.programs(),
            compilers=toolchain.compilers(),
            packages=system.installed(questions.packages),
            paths=system.stamps(questions.paths),
            nvidia=gpus.result(),
            toolkits=toolkits.result(),
            gpu_groups=system.gpu_groups(),
            docker=engine.result() if engine else Docker(),
            listeners=sockets.listeners(),
            artefacts=artefacts,
            sizes=system.sizes(rig.root, [each for each in artefacts if each.startswith("models/")]),
            jobs=runner.unfinished(rig),
            state=state,
            state_fault=state_fault,
            api_key_fault=rig.key_file.fault(),
            other_rigs=salvage.other_rigs(rig, state, questions.locked_root),
            services=running,
            watchdog=supervision.running(rig),
            host_layer=rig.host_layer,
            holders=services.attributed(holders, running),
        )
