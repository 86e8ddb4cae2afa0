"""The report of plan."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common import wire
from llamarig.protocol.spec import Backend, RuntimeName

Action = Literal["start", "prepare", "stop", "hold", "adjust", "none"]


@dataclass(frozen=True)
class ServicePreview:
    action: Action
    engine: str
    why: str  # that engine
    version: str | None
    runtime: RuntimeName
    backend: Backend
    argv: list[str]
    env: dict[str, str]  # without secrets
    unresolved: list[str]
    translations: list[str]
    diff: str  # of its unit or Compose file
    cmake: list[str] | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    image: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    toolkit: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)


@dataclass(frozen=True)
class Preview:
    services: dict[str, ServicePreview]
    steps: list[str]
    warnings: list[str]
