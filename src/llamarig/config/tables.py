"""Knowledge that changes from month to month, kept as data in `data/`."""

import functools
from pathlib import Path
from typing import Any

import yaml


@functools.cache
def table(name: str) -> Any:
    text = (Path(__file__).parent / "data" / f"{name}.yml").read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
