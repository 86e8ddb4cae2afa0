"""Text and data as HAProxy's configuration and Lua read them."""

import dataclasses
import re


def word(text: str) -> str:
    """Nothing is special within single quotes, but a line must not end there."""
    escaped = "".join(f"'\\x{ord(char):02x}'" if char in "'\n\r" else char for char in text)
    return f"'{escaped}'"


def literal(text: str) -> str:
    """For a place where HAProxy would expand `%`."""
    return word(text.replace("%", "%%"))


def lua(value: object, indent: str = "") -> str:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    inner = f"{indent}    "
    if isinstance(value, dict):
        entries = [f"{inner}[{lua(key)}] = {lua(item, inner)},\n" for key, item in value.items() if item is not None]
        return f"{{\n{''.join(entries)}{indent}}}"
    if isinstance(value, list):
        return f"{{ {', '.join(lua(item, indent) for item in value)} }}"
    if isinstance(value, str):
        return "'" + re.sub(r"['\\\x00-\x1f]", lambda special: f"\\{ord(special[0]):03d}", value) + "'"
    return str(value).lower()  # a number, True or False
