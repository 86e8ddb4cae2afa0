"""Where things live below rig_root, and what they are called. The controller renders the same names."""

import re
from dataclasses import dataclass

from llamarig.common import wire

GATEWAY = "rig-gateway"  # its name as a service
GATEWAY_FOLDER = f"services/{GATEWAY}"
USAGE_DATABASE = "usage.sqlite"  # in that folder
PRIVATE_COMPOSE = "toolkits/compose"  # for a host whose system has no Compose v2
PROMPTS = "cache/prompts"  # a folder for each service that keeps its slots between loads
SECRETS = "secrets.env"
HOST_COMMAND = "bin/llamarig-host"
FOREIGN_LOG = "logs/foreign.own.log"  # of a user's bare process that had to be started again
POWER_UNIT = "llamarig.power-limit.service"
POWER_UNIT_FILE = f"/etc/systemd/system/{POWER_UNIT}"
UVM_NODE = "/dev/nvidia-uvm"
NOBODY = 65534  # the user of a container on a host where llamarig is root
FOLDERS = ("agent", "builds", "cache", "engines", "files", "jobs", "logs", "models", "run", "services", "toolkits")
# NVIDIA's Container Toolkit, as its installation guide has it.
TOOLKIT_PACKAGE = "nvidia-container-toolkit"
TOOLKIT_SITE = "nvidia.github.io/libnvidia-container"
TOOLKIT_KEYRING = "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"  # apt refuses two keys for one source


def slug(name: str) -> str:
    """Returns a service's name in a form that is safe for files, units and containers, and still unique."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48]
    return plain if plain == name else f"{plain}_{wire.digest(name, length=4)}".lstrip("_")


def memlock_file(uid: int) -> str:
    return f"/etc/systemd/system/user@{uid}.service.d/llamarig-memlock.conf"


@dataclass(frozen=True)
class Names:
    root: str

    @property
    def prefix(self) -> str:
        """The prefix of units and containers. It has the root's digest, so that two projects never collide."""
        return f"llamarig-{wire.digest(self.root, length=6)}"

    def service(self, name: str) -> str:
        return f"{self.prefix}-{slug(name)}"

    @property
    def watchdog_unit(self) -> str:
        return f"{self.prefix}.watchdog.service"

    @property
    def watchdog_log(self) -> str:
        return f"{self.root}/logs/watchdog.own.log"

    @property
    def key_file(self) -> str:
        return f"{self.root}/api-key"

    @property
    def current_agent(self) -> str:
        return f"{self.root}/agent/current"

    def log(self, name: str) -> str:
        return f"{self.root}/logs/{slug(name)}.log"

    def prompt_folder(self, name: str) -> str:
        return f"{self.root}/{PROMPTS}/{slug(name)}"

    def unit(self, name: str) -> str:
        return f"{self.service(name)}.service"

    def service_file(self, name: str, file: str) -> str:
        return f"{self.root}/services/{slug(name)}/{file}"
