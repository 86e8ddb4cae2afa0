"""A host on which an inventory has been deployed, as data. Services are written as YAML, and get what they lack."""

import dataclasses

from harness import situations
from llamarig.config import yamlfile
from llamarig.planning import ownership, planner, supervision
from llamarig.planning.engine import selection
from llamarig.planning.plan import Scope, waiting_alternatives
from llamarig.planning.probed import Checkout, ProbedHost
from llamarig.planning.service.planned import Request
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.state import Generation, Record, State

HERE = Checkout("me@laptop:/lab")
FILES = {"/bin/llama-server": "1 1", "/m.gguf": "1 1", "/other.gguf": "1 1"}
USUAL = {"engine": {"path": "/bin/llama-server"}, "model": "/m.gguf", "port": 8080}


def probe(root, services, facts=None, checkout=HERE, **variables):
    """Of the host `box`, whose inventory has these services."""
    entries = yamlfile.plain(yamlfile.parse(f"{{{services}}}", "services"))
    variables["rig_services"] = {name: USUAL | (entry or {}) for name, entry in entries.items()}
    project = situations.project(root, {"box": variables})
    catalogue = project.catalogue
    facts = facts or situations.facts(paths=FILES)
    return ProbedHost(project.host("box"), facts, catalogue.engines, catalogue.compose_template, checkout=checkout)


def inputs(probed, scope=None, **more):
    scope = scope or Scope()
    services = {name: service for name, service in probed.host.services.items() if scope.covers(name)}
    requests = {name: Request(service, selection.choose(service, probed)) for name, service in services.items()}
    return planner.Inputs(probed, scope, requests, **more)


def after_deploy(probed, services=None):
    """The host's facts once all is as the inventory says."""
    services = services or planner.plan_services(inputs(probed))
    waiting = waiting_alternatives(probed)
    records, seen = {}, {}
    for name, planned in services.items():
        source = ownership.source(name, probed.host, probed.checkout)
        records[name] = Record([Generation(1, 0, "me", "deploy", planned.spec)], stopped=name in waiting, source=source)
        seen[name] = ServiceFacts(
            "stopped" if name in waiting else "healthy", definition=planned.spec.launch.definition
        )
    specs = [planned.spec for planned in services.values()]
    return dataclasses.replace(
        probed.facts,
        state=State(services=records, watchdog=supervision.settings(probed)),
        services=seen,
        artefacts=[artefact for spec in specs for artefact in spec.artefacts],
        agent_digest="layer",
        watchdog=f"layer {supervision.supervisor(specs, probed.facts)}" if specs else "",
    )


# What may have happened since. Each gives a function from facts to facts.


def host(**changes):
    return lambda facts: dataclasses.replace(facts, **changes)


def state(**changes):
    return lambda facts: dataclasses.replace(facts, state=dataclasses.replace(facts.state, **changes))


def record(name, **changes):
    def change(facts):
        records = facts.state.services
        return state(services=records | {name: dataclasses.replace(records[name], **changes)})(facts)

    return change


def seen(name, **changes):
    def change(facts):
        return host(services=facts.services | {name: dataclasses.replace(facts.services[name], **changes)})(facts)

    return change


def stopped(name):
    return lambda facts: seen(name, state="stopped")(record(name, stopped=True)(facts))


def started(name):
    return lambda facts: seen(name, state="healthy")(record(name, stopped=False)(facts))


def later(root, before, since, now, checkout=HERE, **variables):
    """`before` was deployed, the events `since` happened, and the inventory says `now`, with these variables."""
    facts = after_deploy(probe(root, before))
    for event in since:
        facts = event(facts)
    return probe(root, now, facts, checkout, **variables)
