"""Parses the syntax that systemd's units and Podman's Quadlets share."""

import re
from typing import NamedTuple

from llamarig.importer.records import unknown

COMMENT = re.compile(r"(?m)^[ \t]*[#;].*\n")
CONTINUATION = re.compile(
    r"\\[ \t]*\n(?!\s*(?:[A-Z][a-z]\w+=|\[))"  # a backslash, unless it dangles before the next setting or section
    r"|\n(?=\s*--?[a-z])"  # a line of flags whose backslash was lost
)
SETTING = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*)$")
NEXT_UNIT = re.compile(r"(?m)^(?=[ \t]*\[Unit\])")
# These keys are dropped without a warning, since llamarig's own units set them.
IGNORED_KEYS = re.compile(
    r"Description|Documentation|After|Wants|WantedBy|Type|Restart.*|StartLimit.*|Timeout.*|Kill.*|Syslog.*|Standard.*"
    r"|Limit(MEMLOCK|NOFILE)|Exec(Stop|Reload)|SuccessExitStatus|NotifyAccess|SupplementaryGroups|Group"
)


class Setting(NamedTuple):
    key: str
    value: str


def parse(text: str) -> list[list[Setting]]:
    """Returns the settings of each unit, merged with its drop-ins. An empty value resets the key's earlier values."""
    all_units: list[list[Setting]] = []
    for unit in NEXT_UNIT.split(CONTINUATION.sub(" ", COMMENT.sub("", text + "\n"))):
        is_a_drop_in = all_units and (
            re.search(r"(?m)^[ \t]*ExecStart=\s*$", unit) or not re.search(r"Exec|Image=", unit)
        )
        settings = all_units.pop() if is_a_drop_in else []
        for key, value in SETTING.findall(unit):
            if key.isupper():  # a line of an environment file
                continue
            if value.strip():
                settings.append(Setting(key, _expand_specifiers(value.rstrip(" \\"))))
            else:
                settings = [setting for setting in settings if setting.key != key]
        all_units.append(settings)
    return all_units


def _expand_specifiers(value: str) -> str:
    def meaning(specifier: re.Match[str]) -> str:
        if specifier[0] == "%%":
            return "%"
        if specifier[0] == "%h":
            return "~"
        return unknown(specifier[0]) if specifier[1].isalpha() else specifier[0]

    return re.sub(r"%(.)", meaning, value)
