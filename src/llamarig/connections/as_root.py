"""A second agent on a host, as root, for what only root may read."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llamarig.connections import remote
from llamarig.connections.agent import Agent
from llamarig.connections.link import Link, Stream
from llamarig.connections.sudo import Sudo
from llamarig.protocol.operations import Operations

NO_RIG = "/nonexistent"  # so that the agent runs from memory, and leaves no file of root's behind


@contextlib.contextmanager
def operations(link: Link, sudo: Sudo, python: str) -> Iterator[Operations]:
    with contextlib.closing(Agent(_ThroughSudo(link, sudo), python, NO_RIG, libraries=[])) as agent:
        yield remote.operations(agent)


@dataclass
class _ThroughSudo:
    link: Link
    sudo: Sudo
    address: str = ""

    def start(self, argv: Sequence[str]) -> Stream:
        stream = self.link.start([*self.sudo.prefix, *argv])
        stream.write(self.sudo.password_line.encode())
        return stream

    def close(self) -> None:
        pass
