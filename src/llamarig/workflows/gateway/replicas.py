"""Checks that a name which several hosts serve means one model. Its quants may differ."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from llamarig.common.errors import InputError, RigError
from llamarig.connections.session import Session
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.model_names import model_and_quant
from llamarig.protocol.spec import Kind
from llamarig.workflows.deploy import gather, resolve
from llamarig.workflows.deploy.gather import LookUp

SHAPE = ("block_count", "embedding_length", "expert_count")


@dataclass(frozen=True)
class Model:
    shown: str
    names: set[str]  # of its file, of its repository, and in its header; only their letters and digits
    shape: tuple[object, ...]
    task: str

    def differs_from(self, other: "Model") -> bool:
        """Compares shapes and names, since a fine-tune has the shape of its base. A name may start with its maker's."""
        agree = any(left.endswith(right) or right.endswith(left) for left in self.names for right in other.names)
        return (self.shape, self.task) != (other.shape, other.task) or not agree


def check(session: Session, services: list[PlannedService]) -> None:
    """Raises if another host has a different model under the name of one of these services."""
    project = session.lab.project
    for planned in services if project.gateways else ():
        for host in project.inventory.hosts:
            other = _model_on(session, host, planned.spec.name) if host != session.host.name else None
            if other and (model := _model(session, planned)) and model.differs_from(other):
                raise InputError(
                    f"{planned.spec.name} is {model.shown} on {session.host.name}, and {other.shown} on {host}. "
                    "The gateway would give a request to either.",
                    "Give one of the services another name. If it is one model, give the files the same name, "
                    "but for the quant.",
                )


def _model_on(session: Session, host: str, name: str) -> Model | None:
    """Returns another host's model of that name, if any. A host that cannot be asked is checked at its own deploy."""
    lab = session.lab
    with contextlib.suppress(RigError):
        if name in lab.project.variables(host).rig_services:
            with Session(lab, lab.project.host(host)) as other:
                return _model(other, gather.plan_service(other, other.host.services[name], LookUp.MODELS))
    return None


def _model(session: Session, planned: PlannedService) -> Model | None:
    spec, path = planned.spec, planned.paths.get("model", "")
    pin = spec.pins.models.get("model")
    header = resolve.header(session, path, pin) if spec.kind is Kind.MODEL and path else None
    if not header:
        return None
    names = [
        model_and_quant(spec)[0],
        header.values.get("general.name"),
        pin and not pin.is_sent and PurePosixPath(pin.repo).name,
    ]
    folded = {re.sub(r"gguf|[^a-z0-9]", "", str(name).lower()) for name in names if name} - {""}
    task = spec.gate.kind if spec.gate.kind in ("embedding", "rerank") else ""
    shown = (pin.wanted if pin else path) + (f" (for {task})" if task else "")
    return Model(shown, folded, (header.architecture, *map(header.get, SHAPE)), task)
