"""A host's operations, called as if they were here."""

import typing
from collections.abc import Callable
from typing import Any

from llamarig.common import wire
from llamarig.connections.agent import Agent
from llamarig.protocol import failures
from llamarig.protocol.jobs import Failure
from llamarig.protocol.operations import CHANGE_THE_FACTS, Operations


def operations(agent: Agent, on_change: Callable[[], None] = lambda: None) -> Operations:
    """Returns a proxy for the agent. `on_change` is called before each operation that changes the host's facts."""
    return typing.cast(Operations, _Proxy(agent, on_change))


class _Proxy:
    """Sends each method call to the agent, and decodes the result by the type hints of `Operations`."""

    def __init__(self, agent: Agent, on_change: Callable[[], None]) -> None:
        self._agent = agent
        self._on_change = on_change

    def __getattr__(self, name: str) -> Callable[..., Any]:
        hints = typing.get_type_hints(getattr(Operations, name))

        def call(*args: object, **kwargs: object) -> Any:
            if name in CHANGE_THE_FACTS:
                self._on_change()
            arguments = dict(zip(hints, args, strict=False)) | kwargs
            reply = self._agent.exchange(wire.dumps([name, arguments]))
            if "failure" in reply:
                raise failures.to_exception(wire.decode(Failure, reply["failure"]))
            return wire.decode(hints["return"], reply["result"])

        return call
