"""Installs NVIDIA's Container Toolkit, and leaves the host's package sources in working order."""

from llamarig.planning.provision import packages
from llamarig.planning.provision.step import Command, Step, write
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import TOOLKIT_KEYRING, TOOLKIT_PACKAGE, TOOLKIT_SITE

FETCH_KEY = """\
umask 022
curl --fail --silent --show-error --location "$1" | gpg --no-options --dearmor > "$2~" && exec mv "$2~" "$2"
rm -f "$2~"
exit 1"""


def steps(facts: Facts) -> list[Step]:
    docker = facts.docker
    if docker.nvidia or docker.cdi:
        return []
    if "nvidia-ctk" in facts.commands and (docker.problem or docker.kind == "rootless"):  # installing won't help
        return []
    title = "install the NVIDIA Container Toolkit"
    if not (install := packages.install([TOOLKIT_PACKAGE], facts).commands):
        return [Step(title)]
    add_source, undo = _source(facts)
    commands = [*add_source, *install]
    question = ""
    if docker.kind != "rootless":
        commands.append(Command(["systemctl", "restart", "docker"]))
        if docker.running or docker.problem:  # if Docker did not answer, it may be running containers
            question = "This restarts Docker, and with it every running container."
    remedy = ""
    if docker.toolkit_source.files:
        remedy = f"Check that the source in {docker.toolkit_source.files[0]} is enabled."
    return [Step(title, commands, question=question, remedy=remedy, undo=undo)]


def _source(facts: Facts) -> tuple[list[Command], list[Command]]:
    """Returns the commands that add NVIDIA's package source, if it is needed, and those that remove it again."""
    existing, source = facts.docker.toolkit_source, packages.nvidia_source(facts)
    if existing.files or existing.offered or not source:
        return [], []
    add = [write(source["file"], source["text"].format(site=TOOLKIT_SITE, keyring=TOOLKIT_KEYRING))]
    undo = [_remove(source["file"])]
    if facts.package_manager == "apt-get" and not existing.has_key:
        fetch = Command(["sh", "-c", FETCH_KEY, "sh", f"https://{TOOLKIT_SITE}/gpgkey", TOOLKIT_KEYRING])
        add = [*packages.install(["curl", "gpg", "ca-certificates"], facts).commands, fetch, *add]
        undo.append(_remove(TOOLKIT_KEYRING))
    return add, undo


def _remove(path: str) -> Command:
    return Command(["rm", "-f", path])
