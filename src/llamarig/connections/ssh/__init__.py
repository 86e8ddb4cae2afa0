"""Connects to hosts through Fabric, with the settings of the user's own `ssh`."""

import contextlib
import logging
import shlex
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

import fabric
import paramiko

from llamarig.common.errors import RigError, Unreachable
from llamarig.connections.link import CHUNK, Prompter, Stream
from llamarig.connections.ssh import auth, settings
from llamarig.connections.ssh.hostkeys import HostKeys
from llamarig.connections.ssh.settings import Settings

MAX_HOPS = 10
KEEPALIVE_SECONDS = 15
STALLED_SECONDS = 45  # after this, unacknowledged data counts as lost; TCP itself would retry for a quarter of an hour

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # without a handler, its thread prints tracebacks


class SshLink:
    def __init__(self, destination: str, options: list[str], prompter: Prompter, password: Callable[[], str]) -> None:
        self._prompter = prompter
        self._connections: list[fabric.Connection] = []  # the jump hosts come first
        self._proxies: list[paramiko.ProxyCommand] = []
        resolved = settings.resolve(destination, options)
        self.address = resolved.hostname
        try:
            self.connection = self._connect(resolved, password)
        except BaseException:
            self.close()
            raise

    def start(self, argv: Sequence[str]) -> Stream:
        try:
            channel = self.connection.create_session()
            channel.set_combine_stderr(True)
            channel.exec_command(shlex.join(argv))
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Unreachable(f"The link to the host was lost ({error}).", "Run again.") from None
        return _Channel(channel)

    def close(self) -> None:
        for connection in (*reversed(self._connections), *self._proxies):
            with contextlib.suppress(Exception):
                connection.close()

    def _connect(self, resolved: Settings, password: Callable[[], str], hops: int = 0) -> fabric.Connection:
        if hops > MAX_HOPS:
            raise RigError("ProxyJump goes round in a circle.", "Correct it in your SSH configuration.")
        keys = HostKeys(resolved, self._prompter)
        seconds = resolved.timeout
        try:
            arguments = {
                "sock": self._socket(resolved, hops),
                "transport_factory": keys.transport,
                "auth_strategy": auth.Strategy(resolved, self._prompter, password),
                "banner_timeout": seconds,
            }
            # Fabric's own reading of ssh_config misses Include, and fails on some Match blocks.
            config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
            connection = fabric.Connection(
                resolved.hostname,
                resolved.user,
                resolved.port,
                config,
                connect_timeout=seconds,
                connect_kwargs=arguments,
            )
            self._connections.append(connection)
            connection.client.set_missing_host_key_policy(keys)
            connection.open()
        except (paramiko.SSHException, OSError, EOFError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it hung up"
            raise Unreachable(
                f"Cannot reach {resolved.hostname} on port {resolved.port}: {reason}.",
                f"Check that it is up, and that `ssh {resolved.name}` works.",
            ) from None
        connection.transport.set_keepalive(KEEPALIVE_SECONDS)
        return connection

    def _socket(self, resolved: Settings, hops: int) -> Any:
        target = (resolved.hostname, resolved.port)
        if jump := resolved.jump():
            transport = self._connect(jump, lambda: "", hops + 1).transport  # the host's password is not for it
            return transport.open_channel("direct-tcpip", target, ("", 0), timeout=resolved.timeout)
        if command := resolved.path("proxycommand"):
            self._proxies.append(paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {command}"])))
            return self._proxies[-1]
        direct = socket.create_connection(target, resolved.timeout)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform != "linux":
            return direct
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_SECONDS * 1000)
        quick_ack = _QuickAckSocket(fileno=direct.detach())
        quick_ack.settimeout(resolved.timeout)
        return quick_ack


class _QuickAckSocket(socket.socket):
    """A socket that sends ACKs at once. sshd holds a small packet until the last is acknowledged: 40 ms a login."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # Linux resets the option each time
        return data


class _Channel:
    """A Stream over a Paramiko channel. Fabric's `run` is not used, since it sends input a character at a time."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def write(self, data: bytes) -> None:
        self._channel.settimeout(STALLED_SECONDS)
        try:
            self._channel.sendall(data)
        except (paramiko.SSHException, EOFError) as error:
            raise BrokenPipeError from error

    def close_input(self) -> None:
        with contextlib.suppress(paramiko.SSHException, EOFError):
            self._channel.shutdown_write()

    def read(self, timeout: float) -> bytes:
        self._channel.settimeout(timeout)
        return self._channel.recv(CHUNK)

    def finish(self) -> int:
        self._channel.status_event.wait(10)
        self._channel.close()
        return self._channel.exit_status
