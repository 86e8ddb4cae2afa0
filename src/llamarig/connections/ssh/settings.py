"""Reads the settings that `ssh` would use for a host, from `ssh -G`."""

import getpass
import itertools
import os
import re
import socket
from dataclasses import dataclass

from llamarig.common import commands
from llamarig.common.errors import InputError, RigError

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    name: str
    options: list[str]
    values: dict[str, list[str]]

    def get(self, key: str) -> str:
        value = self.values.get(key, [""])[0]
        return "" if value == "none" else value

    def is_on(self, key: str) -> bool:
        return self.get(key) in ("yes", "true")

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    @property
    def timeout(self) -> int:
        return int(self.get("connecttimeout") or 0) or CONNECT_SECONDS

    def path(self, key: str) -> str:
        return self.expand(self.get(key))

    def expand(self, text: str) -> str:
        """Expands environment variables, ssh's % tokens and ~."""
        tokens = {
            "h": self.hostname,
            "p": str(self.port),
            "r": self.user,
            "n": self.name,
            "%": "%",
            "d": os.path.expanduser("~"),
            "u": getpass.getuser(),
            "i": str(os.getuid()),
            "l": socket.gethostname(),
        }
        text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)
        return os.path.expanduser(re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text))

    def jump(self) -> "Settings | None":
        """Returns the settings of the last jump host, if any. As with ssh, only the -F option applies to it too."""
        if not self.get("proxyjump"):
            return None
        *earlier, last = self.get("proxyjump").split(",")
        options = [
            word for before, word in itertools.pairwise(["", *self.options]) if word.startswith("-F") or before == "-F"
        ]
        if earlier:
            options += ["-J", ",".join(earlier)]
        return resolve(last if "://" in last else f"ssh://{last}", options)


def resolve(destination: str, options: list[str]) -> Settings:
    result = commands.run(["ssh", "-G", "-T", *options, "--", destination])
    if result.status == commands.NOT_FOUND:
        raise RigError("There is no `ssh` on this machine.", "Install the OpenSSH client.")
    if not result.ok:
        raise InputError(
            f"ssh refuses its settings for {destination}.", "Correct what it names.", result.output.strip()
        )
    values: dict[str, list[str]] = {}
    for line in result.output.splitlines():
        key, _, value = line.partition(" ")
        values.setdefault(key, []).append(value)
    return Settings(destination, options, values)
