"""A build's optional features. A service can use any build that has the extras that it needs."""

import contextlib
import itertools
import re
from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.services import Service
from llamarig.config.tables import table
from llamarig.planning.engine import selection
from llamarig.planning.engine.selection import Choice
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.jobs import ALL_KERNELS, CHOSEN_KERNELS


@dataclass(frozen=True)
class Extras:
    all_kernels: bool = False
    rpc: bool = False
    tls: bool = False  # a build has it by default
    pairs: frozenset[str] = frozenset()  # pairs of cache types, such as q5_0/q4_1, with kernels chosen one by one
    left_out: frozenset[str] = frozenset()  # the engine's optional_kernels that are not built

    def joined(self, other: "Extras") -> "Extras":
        all_kernels = self.all_kernels or other.all_kernels
        pairs = frozenset() if all_kernels else self.pairs | other.pairs
        return Extras(all_kernels, self.rpc or other.rpc, self.tls or other.tls, pairs, self.left_out & other.left_out)

    def covers(self, other: "Extras") -> bool:
        return self.joined(other) == self


SWITCHES = [Extras(kernels, rpc, tls=True) for kernels, rpc in itertools.product((False, True), repeat=2)]


def needed_by(service: Service, choice: Choice) -> Extras:
    pairs: set[str] = set()
    left_out: frozenset[str] = frozenset()
    if choice.backend in ("cuda", "rocm"):
        used = [cache_pair(service.args), cache_pair(service.args, "-draft")]
        pairs = {pair for pair in used if not always_has_kernel(choice.engine, pair)}
        left_out = _unused_kernels(service, choice.engine)
    all_kernels = not all(_can_be_chosen(choice.engine, pair) for pair in pairs)
    chosen = frozenset() if all_kernels else frozenset(pairs)
    return Extras(all_kernels, service.uses_rpc, "ssl-cert-file" in service.args, chosen, left_out)


def for_a_new_build(service: Service, choice: Choice, probed: ProbedHost) -> Extras:
    """Returns the extras that the host's services need of this engine, so that one build serves them all."""
    extras = needed_by(service, choice)
    build = (choice.name, choice.engine, choice.backend)
    for name, other, needed in probed.cached(_source_builds):
        if name != service.name and (other.name, other.engine, other.backend) == build:
            extras = extras.joined(needed)
    return extras


def _source_builds(probed: ProbedHost) -> list[tuple[str, Choice, Extras]]:
    """Returns each service whose engine is built from source, with that engine and the extras that it needs."""
    builds = []
    for name, service in probed.host.services.items():
        with contextlib.suppress(RigError):  # it is reported when that service's turn comes
            if (choice := selection.choose(service, probed)).source == "git":
                builds.append((name, choice, needed_by(service, choice)))
    return builds


def cache_pair(args: Args, ending: str = "") -> str:
    return f"{args.get(f'cache-type-k{ending}', 'f16')}/{args.get(f'cache-type-v{ending}', 'f16')}"


def always_has_kernel(engine: Engine, pair: str) -> bool:
    return pair in table("cuda")["default_cache_pairs"] or pair in engine.cache_pairs


def _can_be_chosen(engine: Engine, pair: str) -> bool:
    is_the_users_choice = ALL_KERNELS in engine.cmake or CHOSEN_KERNELS in engine.cmake
    return engine.chooses_cache_pairs and bool(re.fullmatch(r"\w+/\w+", pair)) and not is_the_users_choice


def _unused_kernels(service: Service, engine: Engine) -> frozenset[str]:
    settings = " ".join(f"{name} {value}" for name, value in (service.args | service.env).items())
    return frozenset(
        option
        for option, used_by in engine.optional_kernels.items()
        if option not in engine.cmake and not re.search(used_by, settings, re.IGNORECASE)
    )
