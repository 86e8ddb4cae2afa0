"""Checks a host's key against known_hosts as ssh does. Fabric alone would accept any key."""

import contextlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.connections.link import Prompter
from llamarig.connections.ssh.settings import Settings

_known_hosts_lock = threading.Lock()  # so that a jump host is asked about once


class HostKeys(paramiko.MissingHostKeyPolicy):
    def __init__(self, settings: Settings, prompter: Prompter) -> None:
        self._settings = settings
        self._prompter = prompter
        host = settings.hostname.lower()
        self._name = settings.get("hostkeyalias") or (host if settings.port == 22 else f"[{host}]:{settings.port}")
        self._user_files = _paths(settings, "userknownhostsfile")

    def transport(self, sock: Any, **options: Any) -> paramiko.Transport:
        """Returns a transport that prefers the key types that known_hosts has for this host."""
        transport = paramiko.Transport(sock, **options)
        known_types = {kind for marker, kind, _ in self._entries() if not marker}
        security = transport.get_security_options()
        security.key_types = sorted(
            security.key_types, key=lambda kind: re.sub(r"^rsa-sha2-\d+$", "ssh-rsa", kind) not in known_types
        )
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """Checks the host's key. Paramiko is given no known hosts, so it calls this for every key."""
        with _known_hosts_lock:
            entries = list(self._entries())
            markers = {marker for marker, _, text in entries if text == key.get_base64()}
            if "@revoked" in markers:
                raise RigError(f"The host key of {self._name} is marked as revoked.", "Give the host a new key.")
            if "" in markers:  # a plain line has this key
                return
            if any(not marker for marker, _, _ in entries):
                raise RigError(
                    f"The host key of {self._name} has changed, to {key.fingerprint}.",
                    f"Someone may be in between. If you reinstalled the host: ssh-keygen -R '{self._name}'",
                )
            self._accept_new_key(key)

    def _accept_new_key(self, key: paramiko.PKey) -> None:
        strictness = self._settings.get("stricthostkeychecking")
        question = f"{self._name} is new. Trust its {key.get_name()} key {key.fingerprint}?"
        may_ask = strictness == "ask" and not self._settings.is_on("batchmode")
        accepts_any = strictness in ("false", "no", "off", "accept-new")
        if not (accepts_any or (may_ask and self._prompter.confirm(question))):
            raise RigError(
                f"The host key of {self._name} is not known ({key.fingerprint}).",
                f"Run this on a terminal, or `ssh {self._settings.name}` once, and accept it.",
            )
        name = paramiko.HostKeys.hash_host(self._name) if self._settings.is_on("hashknownhosts") else self._name
        if self._user_files:
            with contextlib.suppress(OSError):  # ssh also connects if it cannot save the key
                _append_line(self._user_files[0], f"{name} {key.get_name()} {key.get_base64()}")

    def _entries(self) -> Iterator[tuple[str, str, str]]:
        """Yields the marker, key type and key of each known_hosts line for this host."""
        for path in (*self._user_files, *_paths(self._settings, "globalknownhostsfile")):
            for line in files.read(path).splitlines():
                fields = line.split()
                marker = fields.pop(0) if line.lstrip().startswith("@") else ""
                if len(fields) >= 3 and self._matches_host(fields[0]):
                    yield marker, fields[1], fields[2]

    def _matches_host(self, patterns: str) -> bool:
        if patterns.startswith("|1|"):
            with contextlib.suppress(ValueError, AssertionError, IndexError):
                return paramiko.HostKeys.hash_host(self._name, patterns) == patterns
        matching = [
            pattern
            for pattern in patterns.split(",")
            if re.fullmatch(_wildcard(pattern.lstrip("!")), self._name, re.IGNORECASE)
        ]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _append_line(path: Path, line: str) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    before = files.read(path)
    with path.open("a") as file:
        if before and not before.endswith("\n"):
            file.write("\n")
        file.write(f"{line}\n")


def _wildcard(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")


def _paths(settings: Settings, key: str) -> list[Path]:
    # ssh prints several paths with nothing but spaces between them, though a path may hold one.
    return [Path(settings.expand(path)) for path in re.split(r" (?=[/~%])", settings.get(key)) if path]
