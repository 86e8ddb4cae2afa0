"""Collects all the provisioning steps for one host, in order."""

from collections.abc import Collection

from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision import account, containers, nvidia_toolkit, packages, power, tools
from llamarig.planning.provision.step import Step
from llamarig.planning.service.planned import PlannedService


def steps_for(services: Collection[PlannedService], probed: ProbedHost) -> list[Step]:
    facts, variables = probed.facts, probed.host.variables
    in_containers = [planned for planned in services if planned.spec.launch.runtime == "compose"]
    required = tools.missing_required(services, probed)
    if in_containers and facts.python:  # without Python, Docker was not probed, and a second one would do harm
        required += containers.missing_packages(facts)
    user_packages = [package for package in variables.rig_packages if package not in facts.packages]
    optional = tools.missing_optional(services, facts)
    steps = []
    if required or user_packages or optional:
        steps.append(
            packages.install(required + optional, facts, user_packages, optional=not (required or user_packages))
        )
    if in_containers:
        steps += containers.steps(facts)
    if any(planned.spec.backend == "cuda" for planned in in_containers):
        steps += nvidia_toolkit.steps(facts)
    return steps + account.steps(services, facts) + power.steps(probed)
