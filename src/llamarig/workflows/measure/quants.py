"""fit --model: which of a repository's quants a host can hold, and with how much context."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

from llamarig.common.errors import InputError, RigError
from llamarig.config.models import ModelRef
from llamarig.config.services import Service
from llamarig.connections import cache, hub
from llamarig.connections.session import Session
from llamarig.planning import adhoc_model
from llamarig.planning.fit import sizing
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.sizing import Sizes
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.reports.measure import ModelFit, QuantFit
from llamarig.workflows.deploy import gather, resolve
from llamarig.workflows.deploy.gather import LookUp
from llamarig.workflows.models import adhoc

NAME = "the-model"
PARALLEL_HEADERS = 6


def report(session: Session, typed: str, args: str) -> ModelFit:
    project = session.lab.project
    entry = adhoc.entry_for(typed, args, "", project, session.host)
    service = dataclasses.replace(adhoc.service_for(NAME, entry | {"port": 1}, project, session.host), demand=None)
    if not (named := service.models.get("model")) or service.command is not None:
        raise InputError(f"{typed} is no llama-server, so its memory cannot be predicted.", "Name a GGUF repository.")
    session.host = adhoc_model.host_of(service, session.host)
    if not named.repo:
        session.forget_facts()  # the next probe looks for the model's file
    fits = {}
    errors = []
    for ref in _quants(session, named):
        try:
            fits[str(ref)] = _fit(session, dataclasses.replace(service, models=service.models | {"model": ref}))
        except InputError as error:
            errors.append(error)
            fits[str(ref)] = QuantFit(None, None, None, [error.cause])
    if len(errors) == len(fits):
        raise errors[0]
    quants = dict(sorted(fits.items(), key=lambda item: item[1].size_mib or 0))
    return ModelFit(quants, adhoc_model.best_quant(quants))


def _quants(session: Session, named: ModelRef) -> list[ModelRef]:
    """Returns the quant that was named, or all of a repository's. It fetches their headers in parallel."""
    if named.path or named.file or named.quant:
        return [named]
    refs = hub.all_quants(named, session.say.warn)

    def fetch_header(ref: ModelRef) -> None:
        with contextlib.suppress(RigError):  # the error is reported when that quant is fitted
            pin = resolve.model(session, ref, "model")
            if not cache.header(pin):
                resolve.header_from_the_hub(session, pin)

    with ThreadPoolExecutor(PARALLEL_HEADERS) as pool:
        list(pool.map(fetch_header, refs))
    return refs


def _fit(session: Session, service: Service) -> QuantFit:
    planned = gather.plan_service(session, service, LookUp.MODELS)
    sizes = gather.sizes_for(session, {NAME: planned})
    header = sizes.headers.get(planned.paths["model"])
    if not header:
        raise InputError(f"{session.host.name} has no {planned.paths['model']}.", "Check the path.")
    probed = session.probed
    now = _budget(planned, sizes, dataclasses.replace(probed, facts=adhoc_model.with_free_memory_only(probed.facts)))
    alone = _budget(planned, sizes, dataclasses.replace(probed, replaced=probed.facts.foreign))
    return QuantFit(
        size_mib=sum(header.sizes.values()) >> 20,
        max_ctx=now.max_context(NAME),
        max_ctx_alone=alone.max_context(NAME),
        unknown=[f"Not known: {reason}." for reason in sorted(set(now.estimates[NAME].unknown.values()))],
    )


def _budget(planned: PlannedService, sizes: Sizes, probed: ProbedHost) -> Budget:
    return sizing.fit_services({NAME: planned}, [NAME], sizes, probed)[1]
