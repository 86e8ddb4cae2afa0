"""What only the hosts know, as `backup` stores it."""

import collections
import copy
import dataclasses
from dataclasses import dataclass, field

from llamarig.common import wire
from llamarig.protocol.access import Access, sha256
from llamarig.protocol.state import KEPT_GENERATIONS, Record
from llamarig.protocol.usage import DayTotal

FORMAT = 2


@dataclass(frozen=True)
class HostBackup:
    access: Access = field(default_factory=Access)
    api_keys: list[str] = field(default_factory=list, repr=False)  # the live ones, in clear
    requests: dict[str, int] = field(default_factory=dict)  # by person
    services: dict[str, Record] = field(default_factory=dict)
    usage: dict[str, list[DayTotal]] = field(default_factory=dict)  # by the database that counted them

    def merged(self, earlier: "HostBackup") -> "HostBackup":
        """Returns this backup plus whatever only the earlier one has."""
        access = self.access.merged(earlier.access)
        live = {key.sha256 for key in access.api_keys.live().values()}
        services = earlier.services | self.services
        for name in earlier.services.keys() & self.services.keys():
            own, saved = self.services[name], earlier.services[name]
            services[name] = merged_history(own, saved)
            if len(own.generations) == 1 < len(services[name].generations):  # deployed after a wipe, and not restored
                services[name].stopped = saved.stopped
        return HostBackup(
            access,
            [key for key in dict.fromkeys([*self.api_keys, *earlier.api_keys]) if sha256(key) in live],
            dict(collections.Counter(self.requests) | collections.Counter(earlier.requests)),
            services,
            {
                origin: _larger([*earlier.usage.get(origin, []), *self.usage.get(origin, [])])
                for origin in earlier.usage | self.usage
            },
        )


@dataclass
class Backup:
    format: int = FORMAT
    backups: dict[str, HostBackup] = field(default_factory=dict)  # by host


def merged_history(record: Record, saved: Record) -> Record:
    """Returns the record, with the saved generations that are older than its own in front of them."""
    merged = copy.deepcopy(record)
    older = [generation for generation in saved.generations if generation.at < record.generations[0].at]
    if not older or len(record.generations) >= KEPT_GENERATIONS:
        return merged
    shift = max(0, older[-1].number + 1 - record.generations[0].number)
    for generation in merged.generations:
        generation.number += shift
        if generation.replaces:
            generation.replaces += shift
    generations = [*older, *merged.generations][-KEPT_GENERATIONS:]
    rejected = saved.rejected | record.rejected
    return wire.replacing(record, dataclasses.replace(merged, generations=generations, rejected=rejected))


def _larger(totals: list[DayTotal]) -> list[DayTotal]:
    """Keeps the larger of two counts for one day, person and model."""
    by_size = sorted(totals, key=lambda total: (total.day, total.person, total.model, total.requests))
    return list({(total.day, total.person, total.model): total for total in by_size}.values())
