"""Which of the things that no generation needs are still wanted by the inventory."""

import re

from llamarig.config.models import ModelRef
from llamarig.planning import modelfiles, ownership
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.jobs import Leftover


def is_wanted(leftover: Leftover, probed: ProbedHost) -> bool:
    """A deploy that failed or was cut off has left no pin, so this goes by what the inventory's names may mean."""
    services = probed.host.services.values()
    if leftover.history_of:
        return leftover.history_of in probed.host.names or not is_clear(probed)
    if leftover.name.startswith(("engines/", "toolkits/")):
        awaits_a_deploy = not all(probed.unchanged(service) for service in services)
        return awaits_a_deploy and not leftover.has_served
    if not leftover.name.startswith("models/"):
        return False
    if not is_clear(probed):
        return True
    is_partial = leftover.name not in probed.facts.artefacts
    for service in services:
        serving = probed.facts.state.serving(service.name)
        deployed = [pin.wanted for pin in serving.pins.models.values()] if serving else []
        for ref in service.models.values():
            if _may_mean(ref, leftover.name) and (is_partial or str(ref) not in deployed):
                return True
    return False


def is_clear(probed: ProbedHost) -> bool:
    """Whether the host's services could be read from the inventory."""
    host = probed.host
    return host.coverage.lists_services and not (host.unreadable or ownership.newly_encrypted(host, probed.checkout))


def _may_mean(ref: ModelRef, artefact: str) -> bool:
    found = re.fullmatch(rf"models/{re.escape(ref.repo)}/[^/]+/(.+)", artefact, re.IGNORECASE)
    if not found:
        return False
    file = found[1]
    if not file.lower().endswith(".gguf") or any(mark.search(file) for mark in modelfiles.COMPANIONS.values()):
        return True
    stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "", ref.file.rpartition("/")[2] if ref.is_sent else ref.file)
    return file.startswith(stem) and ref.quant in file.upper()
