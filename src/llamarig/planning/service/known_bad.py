"""Checks a service against the combinations in config/data/known_bad.yml."""

import re
from collections.abc import Mapping

from llamarig.common.errors import InputError, suggest
from llamarig.common.gguf import Header
from llamarig.config import flags
from llamarig.config.merging import DEFAULT_ENGINE
from llamarig.config.tables import table
from llamarig.planning.engine import cuda, dialect, extras, selection
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import shortcomings
from llamarig.protocol.jobs import ALL_KERNELS, CHOSEN_KERNELS

LAST_OLD_BUILD = 8954  # the rework of speculation came with the next
DFLASH_SCHEMAS = ("dflash", "dflash-draft")

BUILD_NUMBER = re.compile(r"(?:^|[/ =]b?|^b)(\d{4,5})\b")  # in a ref such as b8838, or in a conda version
CUDA_IN_ARCHIVE = re.compile(r"cuda-?(\d\d\.\d)")
CUDA_IN_TAG = re.compile(r"cu(?:da)?-?(1\d)\.?(\d)")  # cu129, cuda-12.9

Traits = dict[str, list[str]]  # what the rules' `when` and `unless` are matched against


def check(planned: PlannedService, headers: Mapping[str, Header], probed: ProbedHost) -> list[str]:
    """Raises for a known-bad combination, and returns warnings. `headers` has the readable headers, by part."""
    if not planned.request:
        return []
    service = planned.request.service
    _refuse_typos(planned.request)
    rules = table("known_bad")
    allowable = [shortcomings.PARTLY_ON_GPU, *(rule["name"] for rule in rules)]
    if unknown := [name for name in service.allow if name not in allowable]:
        remedy = suggest(unknown[0], allowable)
        raise InputError(f"{service.where}: there is no known-bad combination '{unknown[0]}'.", remedy)
    traits = _traits(planned, planned.request, probed) | _model_traits(planned, planned.request, headers, probed)
    placeholders = {name: ", ".join(values) for name, values in traits.items()}
    warnings = []
    for rule in rules:
        applies = all(_matches(traits, rule["when"])) and not any(_matches(traits, rule.get("unless", {})))
        if not applies or rule["name"] in service.allow:
            continue
        cause = f"{service.name}: {rule['cause'].format(**placeholders)}"
        accepting = f"To accept it, add `allow: [{rule['name']}]`. See {rule['source']}"
        remedy = f"{rule['remedy'].format(**placeholders).strip()} {accepting}".strip()
        if not rule.get("warn"):
            raise InputError(cause, remedy)
        warnings.append(f"{cause} {remedy}")
    return warnings


def _matches(traits: Traits, patterns: Mapping[str, str]) -> list[bool]:
    return [any(re.fullmatch(pattern, value) for value in traits[name]) for name, pattern in patterns.items()]


def _yes_no(condition: object) -> list[str]:
    return ["yes" if condition else "no"]


def _traits(planned: PlannedService, request: Request, probed: ProbedHost) -> Traits:
    facts = probed.facts
    choice = request.choice
    args = planned.args
    version = _cuda_version(planned, choice)
    mainline_features = probed.engines[DEFAULT_ENGINE].features or {}
    who_has = [selection.engines_with_feature(need, probed) for need in choice.lacks]
    unconfirmed = [need for need in choice.lacks if not request.options.has(need.split()[0].lstrip("-"))]
    absent = [setting for setting in planned.settings if not dialect.spellings_offered(setting, request.options)]
    return {
        "engine": [choice.name],
        "backend": [choice.backend],
        "capability": [str(gpu.capability) for gpu in choice.gpus],
        "unified": _yes_no(choice.gpus and facts.nvidia.unified),
        "toolkit": [version],
        "toolkit_too_old": _yes_no(version and choice.gpus and not choice.image and cuda.too_old(version, facts)),
        "cmake": planned.supplied.cmake,
        "old_build": _yes_no(_has_old_number(request) or "--draft-max" in planned.spec.launch.argv),
        "image": [choice.image.image] if choice.image else [],
        "image_cuda": [*_cuda_in_tag(choice), cuda.newest_for(facts)],
        "word": planned.spec.launch.argv,
        "lacks": choice.lacks,
        "unconfirmed": unconfirmed,
        "unconfirmed_rare": [need for need in unconfirmed if need not in mainline_features],
        "absent": [" ".join(setting.written) for setting in absent],
        "did_you_mean": [_did_you_mean(setting.flag, request) for setting in absent[:1]],
        "who_has": [" ".join(filter(None, who_has))],
        "at_hand": _yes_no(not planned.supplied.jobs),
        "not_on_backend": selection.not_on_backend(choice, selection.needed_features(args, probed.engines)),
        "spec_type": dialect.spec_types(args),
        "slots": [str(args.get("parallel", ""))],
        "cache_pair": [extras.cache_pair(args)],
        "cache_pair_built": _yes_no(_has_kernel_for_caches(planned, choice)),
        "flash_attn": [str(args.get("flash-attn", "auto"))],
        "mmproj_offload": _yes_no(args.get("mmproj-offload", True)),
    }


def _refuse_typos(request: Request) -> None:
    for flag in request.service.args:
        if isinstance(flag, flags.PossibleTypo) and not request.options.has(flag):
            raise InputError(
                f"{flag.where}: unknown flag '{flag}'.",
                f"{_did_you_mean(flag, request)} If your engine does have it, write it as `--{flag}`.",
            )


def _did_you_mean(flag: str, request: Request) -> str:
    names = [name.lstrip("-") for name in request.options.flags]
    close = flags.closest(flag, flags.MISSPELT, names) or flags.closest(flag, flags.MISSPELT)
    return f"Did you mean '{close}'?" if close and close != flag else ""


def _cuda_version(planned: PlannedService, choice: selection.Choice) -> str:
    """Returns the CUDA version that the engine is built with, if that is known."""
    if planned.supplied.toolkit:
        return planned.supplied.toolkit.version
    if choice.image:
        return choice.image.cuda
    match = CUDA_IN_ARCHIVE.search(choice.engine.archive)
    return match[1] if match else ""


def _cuda_in_tag(choice: selection.Choice) -> list[str]:
    match = CUDA_IN_TAG.search(choice.image.image) if choice.image else None
    return [f"{match[1]}.{match[2]}"] if match else []


def _has_old_number(request: Request) -> bool:
    pin = request.pins.engine
    engine = request.choice.engine
    version = pin.version if pin and pin.packages else engine.ref or engine.conda
    number = BUILD_NUMBER.search(version)
    return bool(number and int(number[1]) <= LAST_OLD_BUILD)


def _has_kernel_for_caches(planned: PlannedService, choice: selection.Choice) -> bool:
    pair = extras.cache_pair(planned.args)
    if extras.always_has_kernel(choice.engine, pair):
        return True
    if planned.supplied.toolkit:
        options = choice.engine.cmake
        chosen = [*planned.supplied.cache_pairs, *re.split("[;,]", options.get(CHOSEN_KERNELS) or "")]
        return f"-D{ALL_KERNELS}=ON" in planned.supplied.cmake or bool({pair.replace("/", "-"), "all"} & set(chosen))
    if not set(pair.split("/")) <= {*table("memory")["cache_bytes"], *choice.engine.cache_bytes}:
        return True  # a type that is newer than our tables may have come with its kernel
    return choice.image.all_cache_pairs if choice.image else not choice.engine.conda


def _model_traits(
    planned: PlannedService, request: Request, headers: Mapping[str, Header], probed: ProbedHost
) -> Traits:
    model, drafter = headers.get("model"), headers.get("drafter")
    features = request.choice.engine.features
    schema = drafter.architecture if drafter else ""
    wants_dflash = "draft-dflash" in dialect.spec_types(planned.args)
    unreadable = schema in DFLASH_SCHEMAS and features is not None and f"{schema}-schema" not in features
    # Without a header, a quant's name still says something.
    from_name = re.findall(r"IQ\d_[A-Z]+", str(request.service.models.get("model", "")).upper())
    tensor_types = [kind for header in headers.values() for kind in header.tensor_types]
    foreign = selection.unreadable_tensors(request.choice.engine, tensor_types, probed)
    return {
        "tensor_type": tensor_types if model else from_name,
        "foreign_tensors": list(foreign),
        "who_reads": sorted({name for names in foreign.values() for name in names}),
        "mtp_layers": [str(model.get("nextn_predict_layers"))] if model else [],
        "recurrent": _yes_no(model and model.get("ssm.state_size")),
        "drafter": [schema or "unknown"] if "drafter" in planned.paths else [],
        "drafter_unreadable": _yes_no(unreadable or (drafter and wants_dflash and schema not in DFLASH_SCHEMAS)),
    }
