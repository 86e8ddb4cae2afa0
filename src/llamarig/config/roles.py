"""What a role, or a service's own entry, may say."""

import re
import shlex
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from llamarig.config import flags, models
from llamarig.config.engines import Engine
from llamarig.config.validation import Model, Port, Seconds, Words, assignments, matching, split_commas
from llamarig.protocol.spec import Backend, Load, RuntimeName

SERVICE_NAME = r"[A-Za-z0-9][A-Za-z0-9_./:@+-]{0,127}"
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
Name = Annotated[str, matching(SERVICE_NAME, "letters, digits and . / : _ - @ +")]


def _engines(written: Any) -> Any:
    items = written if isinstance(written, list) else [written]
    return [{"base": item} if isinstance(item, str) else item for item in items]


def _model(written: Any) -> models.ModelRef | None:
    if not isinstance(written, str | None):
        raise ValueError(f"it must be {models.FORMS}")
    return None if written is None else models.parse(written)


def _environment(written: Any) -> Any:
    return assignments(written) if isinstance(written, list) else written


def _command(written: Any) -> Any:
    return shlex.split(written) if isinstance(written, str) else written


def _idle(written: Any) -> float | Literal["never"] | None:
    if written in (None, "never"):
        return None if written is None else "never"
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", str(written)) or not float(written):
        raise ValueError("it must be a number of seconds above 0, or never")
    return float(written)


Idle = Annotated[
    float | Literal["never"] | None,
    pydantic.PlainValidator(_idle, json_schema_input_type=Seconds | Literal["never"] | None),
]
Engines = Annotated[
    list[Engine],
    Field(min_length=1),
    pydantic.BeforeValidator(_engines, json_schema_input_type=str | Engine | list[str | Engine]),
]
ModelName = Annotated[models.ModelRef | None, pydantic.PlainValidator(_model, json_schema_input_type=str | None)]
Arguments = Annotated[
    dict[str, flags.Value | None],
    pydantic.PlainValidator(flags.parse, json_schema_input_type=dict[str, Any] | list[Any] | str),
]
VariableName = Annotated[str, matching(VARIABLE_NAME, "a variable's name")]
VariableValue = Annotated[str, matching(r"[^\0]*", "free of NUL")]
Environment = Annotated[
    dict[VariableName, VariableValue | None],
    pydantic.BeforeValidator(_environment, json_schema_input_type=dict[str, Any] | list[str]),
]
Indexes = Annotated[list[pydantic.NonNegativeInt], pydantic.BeforeValidator(split_commas, list[int] | int | str)]


class Health(Model):
    """Seconds, but for the path."""

    path: Annotated[str, matching(r"/[!-~]*", "a URL's path")] | None = None
    interval: Seconds | None = None
    hang_after: Seconds | None = None
    stuck_after: Seconds | None = None
    load_timeout: Seconds | None = None
    drain: Seconds | None = None
    drain_limit: Seconds | None = Field(default=None, description="The longest wait for an answer that still flows.")
    check_every: Seconds | None = None
    check_idle_after: Seconds | None = None
    probation: pydantic.NonNegativeFloat | None = None


class Gate(Model):
    kind: Literal["chat", "completion", "embedding", "rerank", "health"] | None = None
    prompt: str | None = None
    expect: str | None = Field(default=None, description="Text that the answer must hold, in any letter case.")
    timeout: Seconds | None = None
    max_slowdown: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None, description="The share of its speed that an update may lose."
    )
    max_divergence: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = Field(
        default=None, description="How far an update's next-token probabilities may be from the old build's."
    )
    budget: Seconds | None = Field(default=None, description="Seconds for the whole comparison of two builds.")
    command: (
        Annotated[list[VariableValue], Field(min_length=1), pydantic.BeforeValidator(_command, list[str] | str)] | None
    ) = Field(
        default=None, description="Your own check, as a list of arguments. It runs on the host, and must exit with 0."
    )


class Role(Model):
    description: str | None = None
    engine: Engines | None = Field(default=None, description="The first that can run this role on the host is taken.")
    model: ModelName = None
    drafter: ModelName = None
    mmproj: ModelName = None
    args: Arguments = Field(default={}, description="llama-server's flags, without the dashes.")
    env: Environment = {}
    health: Health = Health.model_construct()
    gate: Gate = Gate.model_construct()
    gpus: Indexes | None = Field(default=None, description="In nvidia-smi's order. An empty list means the CPU.")
    backend: Backend | None = None
    runtime: RuntimeName | None = None
    command: Annotated[list[str], pydantic.BeforeValidator(_command, list[str] | str)] | None = Field(
        default=None,
        description="For an image that is not llama-server: its arguments, with {port}, {name} and {model}.",
    )
    key_env: str | None = Field(default=None, description="The variable from which such an image takes its API key.")
    allow: Words | None = Field(default=None, description="Known-bad combinations to run all the same.")
    port: Port | None = Field(default=None, description="Without it, one is chosen once and kept.")
    load: Load | None = Field(default=None, description="on_demand: when a request through the gateway asks for it.")
    idle: Idle = Field(default=None, description="Seconds without a request until it is unloaded, or never.")
    turn: Annotated[float, Field(ge=1)] | None = Field(
        default=None, description="How long it may stay busy while another waits for its room."
    )
    keep_cache: bool | None = Field(default=None, description="Save its slots before an unload, and restore them.")
    keep_cache_mib: pydantic.PositiveInt | None = Field(default=None, description="The disk that those may take.")


class Entry(Role):
    role: str | None = None
    share: Name | None = Field(
        default=None,
        description="Services with the same share are alternatives: one of them runs, and `switch` chooses which.",
    )
    aliases: Annotated[list[Name], pydantic.BeforeValidator(split_commas, list[str] | str)] | None = Field(
        default=None, description="Further names by which the gateway's clients may ask for it."
    )
    rpc: Words | None = Field(default=None, description="Hosts that lend their memory as RPC workers.")
