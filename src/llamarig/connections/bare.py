"""Enough facts about a host without Python to plan its installation."""

import re

from llamarig.common import files
from llamarig.common.commands import NOT_FOUND
from llamarig.connections.link import Link, run
from llamarig.protocol import nvidia_smi, os_release
from llamarig.protocol.cards import Nvidia
from llamarig.protocol.facts import Facts


def facts(link: Link, root: str) -> Facts:
    def last_line(*argv: str) -> str:  # the login shell may have printed something first
        return files.last_lines(run(link, argv).output, 1)

    def has(*argv: str) -> bool:
        return run(link, argv).status != NOT_FOUND

    home = last_line("printenv", "HOME")
    uid, user, gid = re.findall(r"uid=(\d+)\((.*?)\) gid=(\d+)", last_line("env", "LC_ALL=C", "id"))[0]
    system = os_release.parse(run(link, ["cat", os_release.FILE]).output)
    gpus = nvidia_smi.query(lambda arguments: run(link, ["env", f"PATH={nvidia_smi.SEARCH}", "nvidia-smi", *arguments]))
    return Facts(
        root=re.sub(r"^~", lambda _: home, root),
        home=home,
        user=user,
        uid=int(uid),
        gid=int(gid),
        os=system.family,
        os_name=system.name,
        os_codename=system.codename,
        cpu=last_line("uname", "-m"),
        total_mib=int(last_line("grep", "MemTotal", "/proc/meminfo").split()[1]) // 1024,
        systemd=run(link, ["test", "-d", "/run/systemd/system"]).ok,
        commands={command: command for command in (*os_release.PACKAGE_MANAGERS, "sudo") if has(command, "--version")},
        nvidia=Nvidia() if gpus.status == NOT_FOUND else nvidia_smi.parse(gpus),
    )
