"""The `__main__` of the unpacked agent, at rig_root/agent/DIGEST."""

import os
import sys
from pathlib import Path


def main() -> None:
    # Resolve the `current` link, since an upgrade may move it while this process is still importing.
    here = Path(__file__).resolve().parent
    sys.path[0] = str(here)
    os.umask(0o022)

    from llamarig.agent.store.rig import Rig

    rig = Rig(str(here.parent.parent), here.name)
    match sys.argv[1:]:
        case ["job", job_id]:
            from llamarig.agent import worker

            worker.work(rig, job_id)
        case ["watchdog", supervisor]:
            from llamarig.agent.watchdog import loop

            loop.watch(rig, supervisor)
        case ["wait-turn", name]:
            from llamarig.agent.runtimes import boot_order

            boot_order.wait(rig, name)
        case ["gateway", *words]:
            from llamarig.agent.jobs import context, libraries

            libraries.provide(context.Context(rig), libraries.GATEWAY)  # again, if the host's Python was upgraded

            from llamarig.agent.gateway import main as gateway

            gateway.run(rig, words)
        case ["host", *words]:
            from llamarig.agent import console

            sys.exit(console.main(rig, words))
        case _:
            sys.exit("usage: job ID | watchdog SUPERVISOR | wait-turn SERVICE | gateway FLAGS | host TASK")


if __name__ == "__main__":
    main()
