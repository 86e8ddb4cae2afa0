"""Decides which leftovers, which no generation needs, the inventory still wants."""

import re

from llamarig.config.models import ModelRef
from llamarig.planning import modelfiles, ownership
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.jobs import StoredItem


def is_wanted(leftover: StoredItem, probed: ProbedHost) -> bool:
    """Returns whether the inventory may want the leftover. It goes by names, as a failed deploy leaves no pin."""
    services = probed.host.services.values()
    if leftover.history_of:
        return leftover.history_of in probed.host.names or not is_inventory_readable(probed)
    if leftover.name.startswith(("engines/", "toolkits/")):
        awaits_a_deploy = not all(probed.unchanged(service) for service in services)
        return awaits_a_deploy and not leftover.has_served
    if not leftover.name.startswith("models/"):
        return False
    if not is_inventory_readable(probed):
        return True
    is_partial = leftover.name not in probed.facts.artefacts
    for service in services:
        serving = probed.facts.state.serving(service.name)
        deployed = [pin.wanted for pin in serving.pins.models.values()] if serving else []
        for ref in service.models.values():
            if _may_refer_to(ref, leftover.name) and (is_partial or str(ref) not in deployed):
                return True
    return False


def is_inventory_readable(probed: ProbedHost) -> bool:
    """Returns whether the host's services could be read from the inventory."""
    host = probed.host
    return host.coverage.lists_services and not (host.unreadable or ownership.newly_encrypted(host, probed.checkout))


def _may_refer_to(ref: ModelRef, artefact: str) -> bool:
    match = re.fullmatch(rf"models/{re.escape(ref.repo)}/[^/]+/(.+)", artefact, re.IGNORECASE)
    if not match:
        return False
    file = match[1]
    if not file.lower().endswith(".gguf") or any(mark.search(file) for mark in modelfiles.COMPANIONS.values()):
        return True
    stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "", ref.file.rpartition("/")[2] if ref.is_sent else ref.file)
    return file.startswith(stem) and ref.quant in file.upper()
