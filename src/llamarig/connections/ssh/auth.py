"""Logs in as ssh would, trying in turn no credentials, the SSH agent's keys, key files, and a password."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from llamarig.common import files
from llamarig.common.background import Background
from llamarig.common.errors import InputError, RigError
from llamarig.connections.link import Prompter
from llamarig.connections.ssh.settings import Settings

ATTEMPTS = 3
APPROVAL_SECONDS = 300

_unlock_lock = threading.Lock()
_unlocked_keys: dict[str, paramiko.PKey | None] = {}  # a passphrase is asked for once, whatever the number of hosts


class Strategy:
    def __init__(self, settings: Settings, prompter: Prompter, password: Callable[[], str]) -> None:
        """Takes `password` as a function that returns the inventory's password."""
        self._password = password
        self._password_error = ""
        self._settings = settings
        self._prompter = prompter
        self._key_files = [settings.expand(path) for path in settings.values.get("identityfile", [])]
        self._locked_keys: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        user = self._settings.user
        methods = self._try_without_credentials(transport)
        if "publickey" in methods:
            self._offer_keys(transport)
        if not transport.is_authenticated() and transport.is_active():
            self._send_password(transport, methods)
        if not transport.is_authenticated() and transport.is_active():
            self._prompt_for_password(transport, methods)
        if not transport.is_authenticated():
            locked = (
                f" {self._locked_keys[0]} needs its passphrase: use a terminal, or ssh-add it."
                if self._locked_keys
                else ""
            )
            raise RigError(
                f"{self._settings.hostname} does not let {user} in.{self._password_error}",
                f"Check that `ssh {self._settings.name}` works, and ansible_user.{locked}",
                _banner(transport),
            )

    def _try_without_credentials(self, transport: paramiko.Transport) -> list[str]:
        """Tries the "none" method, and returns the methods that the server allows.

        Tailscale SSH accepts that method, or first sends a URL and waits until the user has opened it.
        """
        usual_timeout = transport.auth_timeout
        transport.auth_timeout = APPROVAL_SECONDS
        attempt = Background(_allowed_methods, transport, self._settings.user)
        for _ in range(int(usual_timeout)):
            if attempt.ends_within(1):
                break
            banner = _banner(transport)
            if "://" in banner:
                self._prompter.warn(f"The login waits up to {APPROVAL_SECONDS // 60} minutes for this:\n{banner}")
                break
        else:  # the server sent neither an answer nor a URL
            return []
        methods = attempt.result()
        transport.auth_timeout = usual_timeout
        return methods

    def _offer_keys(self, transport: paramiko.Transport) -> None:
        with contextlib.closing(self._keys()) as keys:
            for key in keys:
                with contextlib.suppress(paramiko.SSHException):
                    further_methods = transport.auth_publickey(self._settings.user, key)
                    if further_methods or transport.is_authenticated():
                        return

    def _keys(self) -> Generator[paramiko.PKey, None, None]:
        """Yields the keys to try: the agent's, starting with those that the settings name, and then key files."""
        public = {_public_key(name) for path in self._key_files for name in (path, f"{path}.pub")}
        offered = set()
        with self._agent() as agent_keys:
            for key in sorted(agent_keys, key=lambda key: key.get_base64() not in public):
                if key.get_base64() in public or not self._settings.is_on("identitiesonly"):
                    offered.add(key.get_base64())
                    yield key
        for path in filter(os.path.isfile, self._key_files):
            if _public_key(f"{path}.pub") not in offered and (loaded := self._load(path)):
                yield loaded

    @contextlib.contextmanager
    def _agent(self) -> Iterator[tuple[paramiko.AgentKey, ...]]:
        agent = AgentSSH()
        with socket.socket(socket.AF_UNIX) as connection:
            with contextlib.suppress(OSError, paramiko.SSHException):
                connection.connect(self._agent_socket())
                agent._connect(connection)  # type: ignore[attr-defined]  # Paramiko's own reads only SSH_AUTH_SOCK
            yield agent.get_keys()

    def _agent_socket(self) -> str:
        setting = self._settings.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
        is_variable = setting == "SSH_AUTH_SOCK" or (setting.startswith("$") and "/" not in setting)
        return os.environ.get(setting.lstrip("$"), "") if is_variable else self._settings.path("identityagent")

    def _load(self, path: str) -> paramiko.PKey | None:
        with _unlock_lock:
            if path not in _unlocked_keys:
                try:
                    _unlocked_keys[path] = paramiko.PKey.from_path(Path(path))
                except (TypeError, paramiko.PasswordRequiredException):  # the first is cryptography's way to say so
                    _unlocked_keys[path] = self._unlock(path)
                except Exception:  # it is no key; the two libraries raise many kinds between them
                    return None
        if not _unlocked_keys[path]:
            self._locked_keys.append(path)
        return _unlocked_keys[path]

    def _unlock(self, path: str) -> paramiko.PKey | None:
        for _ in range(ATTEMPTS):
            if not (passphrase := self._ask(f"Passphrase for {path}")):
                break
            with contextlib.suppress(Exception):
                return paramiko.PKey.from_path(Path(path), passphrase.encode())  # type: ignore[arg-type]
        return None

    def _send_password(self, transport: paramiko.Transport, methods: list[str]) -> None:
        """Tries the inventory's password. If that fails, the user may still type one."""
        takes_password = "password" in methods and self._settings.is_on("passwordauthentication")
        if not (takes_password or "keyboard-interactive" in methods):
            return
        try:
            password = self._password()
        except InputError as error:
            self._password_error = f" {error}"
            return
        if not password:
            return

        def answers(_title: str, _help: str, prompts: list[tuple[str, bool]]) -> list[str]:
            label = f"{self._settings.user}@{self._settings.hostname}"
            return [
                password if "password" in text.lower() else self._ask(f"{label}: {text}") or "" for text, _ in prompts
            ]

        self._password_error = " It refused ansible_password."
        with contextlib.suppress(paramiko.SSHException):
            if takes_password:
                transport.auth_password(self._settings.user, password)
            else:
                transport.auth_interactive(self._settings.user, answers)

    def _prompt_for_password(self, transport: paramiko.Transport, methods: list[str]) -> None:
        user = self._settings.user
        label = f"{self._settings.user}@{self._settings.hostname}"
        with contextlib.suppress(paramiko.SSHException):
            if "password" in methods and self._settings.is_on("passwordauthentication"):
                if password := self._ask(f"Password for {label}"):
                    transport.auth_password(user, password)
            elif "keyboard-interactive" in methods:
                transport.auth_interactive(
                    user, lambda _title, _help, prompts: [self._ask(f"{label}: {text}") or "" for text, _ in prompts]
                )

    def _ask(self, question: str) -> str | None:
        return None if self._settings.is_on("batchmode") else self._prompter.secret(question)


def _allowed_methods(transport: paramiko.Transport, user: str) -> list[str]:
    try:
        transport.auth_none(user)
    except paramiko.BadAuthenticationType as refusal:
        return refusal.allowed_types
    except paramiko.AuthenticationException:
        pass
    return []


def _banner(transport: paramiko.Transport) -> str:
    """Returns the server's banner. Paramiko's `get_banner` would lose it when the server hangs up."""
    banner = getattr(transport.auth_handler, "banner", None) or b""
    return banner.decode(errors="replace").strip()


def _public_key(path: str) -> str:
    """Returns the base64 key in a public key file. For any other file, the result matches no key."""
    words = files.read(path).split()
    return words[1] if len(words) > 1 else ""
