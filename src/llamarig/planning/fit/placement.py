"""Works out which device each layer and each tensor of a model goes to, from the flags as given."""

import collections
import itertools
import re
from collections.abc import Mapping

from llamarig.common.gguf import Header
from llamarig.config.flags import Args, number
from llamarig.config.tables import table
from llamarig.planning.fit.layers import MAX_LAYERS, Unknown
from llamarig.protocol import spec

RAM = spec.RAM
BLOCK = re.compile(r"blk\.(\d+)\.")
INPUTS = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")  # looked up, and not multiplied
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
DENSE = r"\.ffn_(up|down|gate)\."
LAZY_TENSOR = "per_layer_token_embd.weight"
LAZY_THRESHOLD = 4 * 2**30  # bytes; from this size on, lazy-mode auto leaves that tensor in the file

Overrides = list[tuple[re.Pattern[str], str]]  # the first that matches a tensor's name gives its device


def layer_devices(args: Args, flag: str, blocks: int, devices: Mapping[str, float]) -> list[str]:
    """Returns the device of each block, and last that of the output. `devices` has the free MiB of each GPU."""
    total = min(blocks, MAX_LAYERS) + 1
    if not devices:
        return [RAM] * total
    requested = number(args, flag, -1)
    offloaded = total if requested < 0 else min(requested, total)
    names = list(devices)
    shares = _split(args, devices)
    ends = [end / (sum(shares) or 1) for end in itertools.accumulate(shares)]
    places = [RAM] * (total - offloaded)
    for index in range(offloaded):
        position = index / offloaded
        places.append(next((name for name, end in zip(names, ends, strict=False) if position < end), names[0]))
    return places


def _split(args: Args, devices: Mapping[str, float]) -> list[float]:
    """Returns the proportions in which the devices take layers."""
    if args.get("split-mode") == "none":
        main = min(number(args, "main-gpu", 0), len(devices) - 1)
        return [1.0 if index == main else 0.0 for index in range(len(devices))]
    numbers = re.findall(r"\d+(?:\.\d+)?", str(args.get("tensor-split", "")))
    shares = [float(share) for share in numbers[: len(devices)]]
    return shares if any(shares) else [max(1.0, free) for free in devices.values()]


def overrides(args: Args, suffix: str, device_names: Mapping[str, str]) -> Overrides:
    """Returns the tensor overrides that the flags ask for.

    `suffix` is "-draft" for a drafter's flags. `device_names` maps the server's names, such as CUDA0, to ours.
    """
    patterns = []
    for flag, value in args.items():
        if flag == f"cpu-moe{suffix}" and value:
            patterns.append((EXPERTS, RAM))
        elif flag in (f"n-cpu-moe{suffix}", f"n-cpu-ffn{suffix}") and number(args, flag, 0) > 0:
            blocks = "|".join(map(str, range(min(number(args, flag, 0), MAX_LAYERS))))
            tensors = EXPERTS if "moe" in flag else DENSE
            patterns.append((rf"blk\.({blocks}){tensors}", RAM))
        elif flag == f"override-tensor{suffix}":
            for override in str(value).split(","):
                pattern, _, target = override.partition("=")
                if target not in ("CPU", "CUDA_Host", *device_names):
                    raise Unknown(f"which device {flag} means by '{target}'")
                patterns.append((pattern, device_names.get(target, RAM)))
    try:
        return [(re.compile(pattern), device) for pattern, device in patterns]
    except re.error as error:
        raise Unknown(f"the meaning of the pattern '{error.pattern!s}'") from None


def weights(header: Header, places: list[str], blocks: int, rules: Overrides, lazy_mode: str) -> dict[str, int]:
    """Returns the bytes of weights on each device. Blocks from `blocks` on are for MTP, and are not loaded."""

    def device(name: str, default: str) -> str:
        return next((target for pattern, target in rules if pattern.search(name)), default)

    sizes: dict[str, int] = collections.defaultdict(int)
    for name, size in header.sizes.items():
        if block := BLOCK.match(name):
            if int(block[1]) < min(blocks, len(places)):
                sizes[device(name, places[int(block[1])])] += size
        elif name == LAZY_TENSOR and (lazy_mode == "on" or (lazy_mode == "auto" and size > LAZY_THRESHOLD)):
            continue  # its rows are read from the file as they are needed
        else:
            sizes[device(name, RAM if name.startswith(INPUTS) else places[-1])] += size
    if "output.weight" not in header.sizes and header.architecture not in table("memory")["cacheless"]:
        name = "token_embd.weight"  # it is the output too, and so is copied to the output's device
        if (target := device(name, places[-1])) != device(name, RAM):
            sizes[target] += header.sizes.get(name, 0)
    return sizes
