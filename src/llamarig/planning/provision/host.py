"""All the steps for one host, in their order."""

from collections.abc import Collection

from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision import account, containers, nvidia_toolkit, packages, power, tools
from llamarig.planning.provision.step import Step
from llamarig.planning.service.planned import PlannedService


def steps_for(services: Collection[PlannedService], probed: ProbedHost) -> list[Step]:
    facts, variables = probed.facts, probed.host.variables
    in_containers = [planned for planned in services if planned.spec.launch.runtime == "compose"]
    required = tools.required(services, probed)
    if in_containers and facts.python:  # without it nothing is known of Docker, and a second one would do harm
        required += containers.needs(facts)
    own = [package for package in variables.rig_packages if package not in facts.packages]
    helpful = tools.helpful(services, facts)
    found = []
    if required or own or helpful:
        found.append(packages.install(required + helpful, facts, own, optional=not (required or own)))
    if in_containers:
        found += containers.steps(facts)
    if any(planned.spec.backend == "cuda" for planned in in_containers):
        found += nvidia_toolkit.steps(facts)
    return found + account.steps(services, facts) + power.steps(probed)
