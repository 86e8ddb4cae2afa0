"""Checks a service against the combinations in config/data/known_bad.yml."""

import re
from collections.abc import Mapping

from llamarig.common.errors import InputError, suggest
from llamarig.common.gguf import Header
from llamarig.config.merging import DEFAULT_ENGINE
from llamarig.config.tables import table
from llamarig.planning.engine import builds, cuda, dialect, selection
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import shortcomings

LAST_OLD_BUILD = 8954  # the rework of speculation came with the next
DFLASH_SCHEMAS = ("dflash", "dflash-draft")

Traits = dict[str, list[str]]


def check(planned: PlannedService, headers: Mapping[str, Header], probed: ProbedHost) -> list[str]:
    """Returns warnings. `headers` has those of the model files that could be read, by part."""
    if not planned.request:
        return []
    service, rules, warnings = planned.request.service, table("known_bad"), []
    allowable = [shortcomings.PARTLY_ON_GPU, *(rule["name"] for rule in rules)]
    for name in set(service.allow) - set(allowable):
        remedy = suggest(name, allowable)
        raise InputError(f"{service.where}: there is no known-bad combination '{name}'.", remedy)
    traits = _traits(planned, planned.request, probed) | _model_traits(planned, planned.request, headers, probed)
    for rule in rules:
        if rule["name"] in service.allow or not all(_matches(traits, rule["when"])):
            continue
        if any(_matches(traits, rule.get("unless", {}))):
            continue
        shown = {name: ", ".join(values) for name, values in traits.items()}
        cause = f"{service.name}: {rule['cause'].format(**shown)}"
        accepting = f"To accept it, add `allow: [{rule['name']}]`. See {rule['source']}"
        remedy = f"{rule['remedy'].format(**shown).strip()} {accepting}".strip()
        if not rule.get("warn"):
            raise InputError(cause, remedy)
        warnings.append(f"{cause} {remedy}")
    return warnings


def _matches(traits: Traits, patterns: Mapping[str, str]) -> list[bool]:
    return [any(re.fullmatch(pattern, value) for value in traits[name]) for name, pattern in patterns.items()]


def _yes(truth: object) -> list[str]:
    return ["yes" if truth else "no"]


def _traits(planned: PlannedService, request: Request, probed: ProbedHost) -> Traits:
    facts, choice, args, toolkit = probed.facts, request.choice, planned.args, planned.supplied.toolkit
    image, pin = choice.image, request.pins.engine
    archive_cuda = re.search(r"cuda-?(\d\d\.\d)", choice.engine.archive)
    version = toolkit.version if toolkit else image.cuda if image else archive_cuda[1] if archive_cuda else ""
    tagged = re.search(r"cu(?:da)?-?(1\d)\.?(\d)", image.image if image else "")
    build = re.search(
        r"(?:^|[/ =]b?|^b)(\d{4,5})\b",
        pin.version if pin and pin.packages else choice.engine.ref or choice.engine.conda,
    )
    all_pairs = (
        image.all_cache_pairs
        if image
        else f"-D{builds.ALL_KERNELS}=ON" in planned.supplied.cmake
        if toolkit
        else not choice.engine.conda
    )
    return {
        "engine": [choice.name],
        "backend": [choice.backend],
        "capability": [str(gpu.capability) for gpu in choice.gpus],
        "unified": _yes(choice.gpus and facts.nvidia.unified),
        "toolkit": [version],
        "toolkit_too_old": _yes(version and choice.gpus and not image and cuda.too_old(version, facts)),
        "cmake": planned.supplied.cmake,
        "old_build": _yes((build and int(build[1]) <= LAST_OLD_BUILD) or "--draft-max" in planned.spec.launch.argv),
        "image": [image.image] if image else [],
        "image_cuda": [*([f"{tagged[1]}.{tagged[2]}"] if tagged else []), cuda.newest_for(facts.nvidia.driver)],
        "word": planned.spec.launch.argv,
        "lacks": choice.lacks,
        "lacks_rare": [need for need in choice.lacks if need not in (probed.engines[DEFAULT_ENGINE].features or {})],
        "who_has": [" ".join(filter(None, (selection.who_has(need, probed) for need in choice.lacks)))],
        "at_hand": _yes(not planned.supplied.jobs),
        "not_on_backend": selection.not_on_backend(choice, selection.needs(args, probed.engines)),
        "spec_type": dialect.spec_types(args),
        "slots": [str(args.get("parallel", ""))],
        "cache_pair": [builds.cache_pair(args)],
        "cache_pair_built": _yes(all_pairs or builds.always_has_kernel(choice.engine, builds.cache_pair(args))),
        "flash_attn": [str(args.get("flash-attn", "auto"))],
        "mmproj_offload": _yes(args.get("mmproj-offload", True)),
    }


def _model_traits(
    planned: PlannedService, request: Request, headers: Mapping[str, Header], probed: ProbedHost
) -> Traits:
    model, drafter, features = headers.get("model"), headers.get("drafter"), request.choice.engine.features
    schema, wants_dflash = (drafter.architecture if drafter else "", "draft-dflash" in dialect.spec_types(planned.args))
    unreadable = schema in DFLASH_SCHEMAS and features is not None and f"{schema}-schema" not in features
    # Without a header, a quant's name still says something.
    named = re.findall(r"IQ\d_[A-Z]+", str(request.service.models.get("model", "")).upper())
    tensor_types = [kind for header in headers.values() for kind in header.tensor_types]
    foreign = selection.unreadable(request.choice.engine, tensor_types, probed)
    return {
        "tensor_type": tensor_types if model else named,
        "foreign_tensors": list(foreign),
        "who_reads": sorted({name for names in foreign.values() for name in names}),
        "mtp_layers": [str(model.get("nextn_predict_layers"))] if model else [],
        "recurrent": _yes(model and model.get("ssm.state_size")),
        "drafter": [schema or "unknown"] if "drafter" in planned.paths else [],
        "drafter_unreadable": _yes(unreadable or (drafter and wants_dflash and schema not in DFLASH_SCHEMAS)),
    }
