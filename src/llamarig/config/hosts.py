"""The variables of a host that llamarig reads."""

import ipaddress
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.roles import Entry, Name
from llamarig.config.validation import Model, Port, Seconds, matching, split_commas
from llamarig.protocol.spec import Backend, RuntimeName

DEFAULT_ROOT = "~/.local/share/llamarig"
ALIASES = {
    "ansible_ssh_host": "ansible_host",
    "ansible_ssh_user": "ansible_user",
    "ansible_ssh_port": "ansible_port",
    "ansible_private_key_file": "ansible_ssh_private_key_file",
}


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if text == "localhost" else text.strip("[]")))
    except ValueError:
        raise ValueError("it must be an IP address") from None


def _short_name(plugin: Any) -> Any:
    return (
        plugin.removeprefix("ansible.builtin.").removeprefix("ansible.legacy.") if isinstance(plugin, str) else plugin
    )


def _watts_per_card(value: Any) -> Any:
    items = split_commas(value) if isinstance(value, str | list) else [value]
    return [re.sub(r"(?i) *w(atts?)?$", "", item) if isinstance(item, str) else item for item in items]


# The schema for editors accepts any plug-in, since the host may be another tool's.
Connection = Annotated[
    Literal["ssh", "local", "smart", "paramiko", "paramiko_ssh"],
    pydantic.BeforeValidator(_short_name, json_schema_input_type=str),
]
Address = Annotated[str, pydantic.AfterValidator(_address)]
HostName = Annotated[str, matching(r"[\w:\[][\w.:%\[\]-]*", "a host's name or address")]
HostPath = Annotated[str, matching(r"(~|~?/[^\x00-\x1f]*)", "an absolute path, or one that starts with ~/")]
Url = Annotated[str, matching(r"https?://\S+", "an http or https URL")]
Package = Annotated[str, matching(r"[A-Za-z0-9][\w.+:-]*(?<!-)", "a package's name")]
PowerLimit = Annotated[
    list[pydantic.PositiveInt | None],
    pydantic.BeforeValidator(_watts_per_card, list[int | str | None] | int | str),
]


class Tls(Model):
    certificate: HostPath = Field(description="A PEM file on the host.")
    key: HostPath = Field(default="", description="If the certificate's file does not hold it.")


class Gateway(Model):
    port: Port
    bind: Address | None = None
    tls: Tls | None = None
    max_body_mib: Annotated[int, Field(ge=1, le=256)] = 32
    wait: Seconds = Field(default=120, description="How long a request waits for a model that is restarting.")
    default_model: Name | None = Field(
        default=None, description="Takes requests that name no model, or an unknown one."
    )
    max_connections: Annotated[int, Field(ge=4, le=8192)] = Field(
        default=1024, description="Requests with a key that may be in progress at once."
    )
    max_waiting: Annotated[int, Field(ge=1, le=2048)] = Field(
        default=256, description="Requests that may wait for a slot."
    )
    body_memory_mib: Annotated[int, Field(ge=1, le=16384)] = Field(
        default=256, description="What the bodies of all requests may take together."
    )
    alert_after: Seconds = Field(default=60, description="How long a host may be silent, or a model out of reach.")

    @pydantic.model_validator(mode="after")
    def _holds_one_body(self) -> "Gateway":
        if self.body_memory_mib < self.max_body_mib:
            raise ValueError(f"body_memory_mib must be at least max_body_mib, which is {self.max_body_mib}")
        return self


class Alerts(Model):
    webhook: Url = ""
    style: Literal["auto", "ntfy", "slack", "discord"] = "auto"
    heartbeat: Url = ""
    heartbeat_every: Seconds = 60


class Metrics(Model):
    port: Port
    bind: Address = "127.0.0.1"


class Rpc(Model):
    bind: Address = Field(description="RPC has no authentication, so this is never guessed.")
    port: Port = 50052


class Variables(Model):
    ansible_connection: Connection = "ssh"
    ansible_host: HostName = ""
    ansible_user: Annotated[str, matching(r"[^\s-]\S*", "a user's name")] = ""
    ansible_port: Port | None = None
    ansible_ssh_private_key_file: str = ""
    ansible_ssh_args: str = ""
    ansible_ssh_common_args: str = ""
    ansible_ssh_extra_args: str = ""
    ansible_python_interpreter: str = ""
    rig_services: dict[Name, Entry] = {}
    rig_root: HostPath = DEFAULT_ROOT
    rig_runtime: RuntimeName | None = None
    rig_bind: Address | None = None
    rig_address: HostName = Field(
        default="", description="How clients and the gateway reach the host, if not as SSH does."
    )
    rig_api_key: bool | None = None
    rig_packages: Annotated[list[Package], pydantic.BeforeValidator(split_commas, list[str] | str)] = []
    rig_backend: Backend | None = None
    rig_model_dirs: Annotated[list[HostPath], pydantic.BeforeValidator(split_commas, list[str] | str)] = Field(
        default=[], description="Folders on the host whose files are adopted by hash instead of downloaded."
    )
    rig_lending: bool = Field(default=True, description="Whether models are copied to and from the lab's other hosts.")
    rig_gateway: Gateway | None = None
    rig_alerts: Alerts = Alerts.model_construct()
    rig_metrics: Metrics | None = None
    rig_min_available_mib: pydantic.NonNegativeInt = Field(
        default=0, description="Below this, the watchdog restarts the service that is growing."
    )
    rig_min_free_disk_mib: pydantic.NonNegativeInt = Field(
        default=0, description="Below this much free space under rig_root, the watchdog sends an alert."
    )
    rig_power_limit: PowerLimit = Field(
        default=[], description="Watts for every NVIDIA card; or a list with one for each, where null leaves it alone."
    )
    rig_rpc: Rpc | None = None

    _placeholders: dict[str, str] = pydantic.PrivateAttr(default={})

    def keep_out_of_lock(self, placeholders: dict[str, str]) -> None:
        """Has the lock file record these templates in place of the values. An empty one records nothing."""
        self._placeholders = placeholders

    def ssh_options(self, host: str) -> list[str]:
        """Returns the options for ssh in Ansible's order, since ssh takes the first value that it is given."""

        def words(variable: str) -> list[str]:
            try:
                return shlex.split(getattr(self, variable))
            except ValueError as error:
                raise InputError(f"{variable} of {host}: {error}.", "Correct its quotes.") from None

        options = words("ansible_ssh_args")
        named = {"-l": self.ansible_user, "-p": self.ansible_port, "-i": self.ansible_ssh_private_key_file}
        for option, value in named.items():
            if value:
                options += [option, str(value)]
        return options + words("ansible_ssh_common_args") + words("ansible_ssh_extra_args")

    @property
    def connection_vars(self) -> dict[str, str]:
        """The variables that say how to reach the host and its rig_root, as the lock file records them."""
        keys = self.set_fields()
        values = {key: str(value) for key, value in keys.items() if value and key.startswith(("ansible_", "rig_root"))}
        return {key: value for key, value in (values | self._placeholders).items() if value}


@dataclass(frozen=True)
class Passwords:
    """Functions that return a host's passwords, or ''. They are called only on need, as they may open the vault."""

    ssh: Callable[[], str] = lambda: ""
    sudo: Callable[[], str] = lambda: ""


def is_local(connection: Any) -> bool:
    return bool(_short_name(connection) == "local")


def llamarig_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """Returns the variables that llamarig reads, with Ansible's aliases resolved."""
    renamed = {ALIASES.get(key, key): value for key, value in variables.items()}
    return {key: value for key, value in renamed.items() if key in Variables.model_fields or yamlfile.is_rig_key(key)}
