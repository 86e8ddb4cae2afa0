"""Loads the tables in `data/`, which hold what changes from month to month."""

import functools
from pathlib import Path
from typing import Any

import yaml


@functools.cache
def table(name: str) -> Any:
    text = (Path(__file__).parent / "data" / f"{name}.yml").read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
