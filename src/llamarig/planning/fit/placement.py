"""Which device each layer and each tensor of a model goes to, under flags that leave nothing to the server."""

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
LAZY = "per_layer_token_embd.weight"
LAZY_FROM = 4 * 2**30  # bytes

Overrides = list[tuple[re.Pattern[str], str]]  # the first that matches a tensor's name gives its device


def layer_devices(args: Args, flag: str, blocks: int, devices: Mapping[str, float]) -> list[str]:
    """The device of each block, and last that of the output. `devices` has the MiB that each has free."""
    total = min(blocks, MAX_LAYERS) + 1
    if not devices:
        return [RAM] * total
    asked = number(args, flag, -1)
    offloaded = total if asked < 0 else min(asked, total)
    names = list(devices)
    shares = _split(args, devices)
    ends = [end / (sum(shares) or 1) for end in itertools.accumulate(shares)]
    places = [RAM] * (total - offloaded)
    for index in range(offloaded):
        position = index / offloaded
        places.append(next((name for name, end in zip(names, ends, strict=False) if position < end), names[0]))
    return places


def _split(args: Args, devices: Mapping[str, float]) -> list[float]:
    """In what proportions the devices take layers."""
    if args.get("split-mode") == "none":
        main = min(number(args, "main-gpu", 0), len(devices) - 1)
        return [1.0 if at == main else 0.0 for at in range(len(devices))]
    written = re.findall(r"\d+(?:\.\d+)?", str(args.get("tensor-split", "")))
    given = [float(share) for share in written[: len(devices)]]
    return given if any(given) else [max(1.0, free) for free in devices.values()]


def overrides(args: Args, ending: str, device_names: Mapping[str, str]) -> Overrides:
    """`ending` is -draft for a drafter's flags. `device_names` maps the server's, such as CUDA0, to ours."""
    found = []
    for flag, value in args.items():
        if flag == f"cpu-moe{ending}" and value:
            found.append((EXPERTS, RAM))
        elif flag in (f"n-cpu-moe{ending}", f"n-cpu-ffn{ending}") and number(args, flag, 0) > 0:
            blocks = "|".join(map(str, range(min(number(args, flag, 0), MAX_LAYERS))))
            tensors = EXPERTS if "moe" in flag else DENSE
            found.append((rf"blk\.({blocks}){tensors}", RAM))
        elif flag == f"override-tensor{ending}":
            for override in str(value).split(","):
                pattern, _, target = override.partition("=")
                if target not in ("CPU", "CUDA_Host", *device_names):
                    raise Unknown(f"which device {flag} means by '{target}'")
                found.append((pattern, device_names.get(target, RAM)))
    try:
        return [(re.compile(pattern), device) for pattern, device in found]
    except re.error as error:
        raise Unknown(f"the meaning of the pattern '{error.pattern!s}'") from None


def weights(header: Header, places: list[str], loaded: int, moved: Overrides, lazy_mode: str) -> dict[str, int]:
    """Bytes by device. Blocks from `loaded` on, which are for MTP, stay on disk."""

    def device(name: str, usual: str) -> str:
        return next((target for pattern, target in moved if pattern.search(name)), usual)

    found: dict[str, int] = collections.defaultdict(int)
    for name, size in header.sizes.items():
        if block := BLOCK.match(name):
            if int(block[1]) < min(loaded, len(places)):
                found[device(name, places[int(block[1])])] += size
        elif name == LAZY and (lazy_mode == "on" or (lazy_mode == "auto" and size > LAZY_FROM)):
            continue  # its rows are read from the file as they are needed
        else:
            found[device(name, RAM if name.startswith(INPUTS) else places[-1])] += size
    if "output.weight" not in header.sizes and header.architecture not in table("memory")["cacheless"]:
        name = "token_embd.weight"  # it is the output too, and so is copied to the output's device
        if (target := device(name, places[-1])) != device(name, RAM):
            found[target] += header.sizes.get(name, 0)
    return found
