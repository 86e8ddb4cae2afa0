"""Reads a model's name and quant from the name of its file."""

import re
from pathlib import PurePosixPath

from llamarig.protocol.spec import Spec

MODEL_FLAGS = {"model": "--model", "drafter": "--model-draft", "mmproj": "--mmproj"}
# A quant's name as a word of a path: Q4_K_M, UD-IQ2_XXS, TQ1_0, BF16, MXFP4_MOE.
QUANT = re.compile(r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d\w*?|B?F(?:16|32)|MXFP4\w*?))(?=[-./]|$)", re.IGNORECASE)


def quant_in(path: str) -> str:
    quants = QUANT.findall(path)
    return str(quants[-1]).upper() if quants else ""


def path_of(spec: Spec, part: str = "model") -> str:
    pin = spec.pins.models.get(part)
    return pin.artefacts[0] if pin else spec.flags.get(MODEL_FLAGS[part], "")


def model_and_quant(spec: Spec, part: str = "model") -> tuple[str | None, str | None]:
    """Returns the name and the quant of the model that a service runs. Each is None if the file's name lacks it."""
    path = path_of(spec, part)
    name = re.sub(r"(?i)(-\d{5}-of-\d{5})?\.gguf$", "", PurePosixPath(path).name)
    quant = quant_in(name)
    if quant:
        name = re.sub(rf"(?i)[-._]{quant}(?=[-.]|$)", "", name)
    return name or None, quant or None
