"""Reads which options a build of llama-server takes, from its `--help` or, before it is built, from its source."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

PARSER, DEFAULTS, SPECULATION = SOURCE_FILES = ("common/arg.cpp", "common/common.h", "common/speculative.cpp")
FLAG = r"--?[A-Za-z][\w.-]*"


@dataclass(frozen=True)
class ServerOptions:
    """The options of one build. It is empty if nothing could be read, as for ik_llama.cpp, which has its own parser."""

    flags: list[str] = field(default_factory=list)  # with their dashes
    values: list[str] = field(default_factory=list)  # cache types and speculation types, among other words
    defaults: dict[str, str] = field(default_factory=dict)  # those that are numbers, by the flag without its dashes
    limits_outputs: bool | None = None  # as in an engine's file; only the source shows it

    def has(self, name: str) -> bool:
        """Returns whether the name is one of its flags, written without dashes, or one of its values."""
        return name in self.values or f"--{name}" in self.flags or f"-{name}" in self.flags

    def may_take(self, words: list[str]) -> bool:
        """Returns whether it has all the flags among these words. Only the binary can judge their values."""
        return not self.flags or all(word in self.flags for word in words if re.fullmatch(FLAG, word))


def from_help(text: str) -> ServerOptions:
    if "----- common params -----" not in text:
        return ServerOptions()
    flags, values = [], []
    defaults: dict[str, str] = {}
    for names, description in re.findall(rf"^((?:{FLAG}, +)*{FLAG})(.*(?:\n +.*)*)", text, re.MULTILINE):
        flags += re.findall(FLAG, names)
        for allowed in re.findall(r"allowed values: ([^(]*)", description):
            values += re.findall(r"\w+", allowed)
        if default := re.search(r"default:\s+(-?\d+)(?![\w.])", description):
            defaults |= dict.fromkeys(re.findall(r"--([\w.-]+)", names), default[1])
    return ServerOptions(flags, sorted(set(values)), defaults)


def from_source(sources: Mapping[str, str]) -> ServerOptions:
    """Reads the options from `sources`, which has the texts of SOURCE_FILES."""
    parser, header = sources.get(PARSER, ""), sources.get(DEFAULTS, "")
    defaults: dict[str, str] = {}
    for option in parser.split("common_arg(")[1:]:
        declaration = option.partition("[](")[0]  # before its handler
        # The help text prints a member of a params struct, whose initial value is in the header.
        member = re.search(r"default: %d.*?\b(params(?:\.\w+)*)\.(\w+)\)", declaration, re.DOTALL)
        if member and (initial := _initial_value(header, f"common_{member[1].replace('.', '_')}", member[2])):
            defaults |= dict.fromkeys(re.findall(r'"--([\w.-]+)"', declaration), initial)
    words = re.findall(r'"([a-z][\w-]*)"', parser + sources.get(SPECULATION, ""))
    types = re.findall(r"GGML_TYPE_(\w+)", parser)
    flags = re.findall(rf'"({FLAG})"', parser)
    values = {word.lower() for word in (*words, *types)}
    return ServerOptions(sorted(set(flags)), sorted(values), defaults, "n_outputs_max" in header if flags else None)


def _initial_value(header: str, struct: str, member: str) -> str:
    body = header.partition(f"struct {struct} {{")[2].partition("\n};")[0]
    initial = re.search(rf"\b{member} *= *(-?\d+);", body)
    return initial[1] if initial else ""
