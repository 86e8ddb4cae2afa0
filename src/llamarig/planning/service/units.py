"""Renders a service as a systemd unit."""

import dataclasses

from llamarig.planning.probed import ProbedHost
from llamarig.protocol import unitfile
from llamarig.protocol.names import GATEWAY, SECRETS
from llamarig.protocol.spec import STOP_GRACE_SECONDS, Launch, Spec

UNIT = """\
# Written by llamarig. The next deploy undoes any edit.
[Unit]
Description=llamarig: {name}
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStartPre=-{wait}
ExecStart={command}
{reload}{environment}WorkingDirectory={root}
Restart=always
RestartSec=0.5
TimeoutStartSec=infinity
TimeoutStopSec={grace}
LimitMEMLOCK=infinity
StandardOutput=append:{log}
StandardError=inherit

{install}"""
# A new gateway starts beside the running one, and notifies systemd once it has taken over.
RELOAD = """\
ExecReload=setsid --fork {command}
NotifyAccess=all
"""


def render(name: str, launch: Launch, probed: ProbedHost) -> str:
    facts = probed.facts
    names = probed.names
    environment = unitfile.environment_lines(launch.env)
    if launch.secret_env:
        environment += f"EnvironmentFile={unitfile.literal(names.service_file(name, SECRETS))}\n"
    return UNIT.format(
        name=name,
        wait=unitfile.command([facts.python or "python3", "-I", names.current_agent, "wait-turn", name]),
        command=unitfile.command(launch.argv),
        reload=RELOAD.format(command=unitfile.command(launch.argv)) if name == GATEWAY else "",
        environment=environment,
        root=unitfile.literal(facts.root),
        grace=STOP_GRACE_SECONDS,
        log=unitfile.literal(names.log(name)),
        install=unitfile.install_section(facts.uid),
    )


def with_unit(spec: Spec, probed: ProbedHost) -> Spec:
    if spec.launch.runtime != "systemd":
        return spec
    launch = dataclasses.replace(spec.launch, definition=render(spec.name, spec.launch, probed))
    return dataclasses.replace(spec, launch=launch)
