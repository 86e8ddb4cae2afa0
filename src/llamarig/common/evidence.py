"""Takes users' text out of a server's log, before it is kept as evidence, shown on the page or put in a report.

A server may print any part of a request, even on lines of its own. So only lines of a known form are kept.
"""

import re

from llamarig.common import signatures

LEFT_OUT = "[left out]"
STAMP = re.compile(r"(\d+\.\d\d\.\d{3}\.\d{3} [IWE] )?")  # llama.cpp's timestamp. Debug-level lines are not kept
SERVER_LINE = re.compile(
    r"""(srv|slot)\ +[\w()]+:                             # llama-server
    | (main|load|build|\w+_\w+):\                          # a function of llama.cpp
    | \ *(prompt\ eval|eval|total)\ time\ = | draft\ acceptance
    | \S+\.(c|cc|cpp|cu|cuh|h):\d+:\                       # a failed assertion
    | (CUDA|ROCm)\ error: | \ +current\ device: | terminate\ called | \ +what\(\):
    | \#\d+\ +(0x|\w+\ \() | \S+\(\S*\+0x\w+\)\ ?\[0x      # a backtrace
    | (\(\w+\ pid=\d+\)\ )?\ *(INFO|WARNING|ERROR|ERR|WARN)\b    # vLLM, SGLang and ik_llama.cpp
    | Traceback\ \( | \ +File\ "\S+",\ line\ \d+ | [\w.]+(Error|Exception)(:|$)
    | llamarig:\ process
    """,
    re.VERBOSE,
)
# What follows one of these may be from a request.
QUOTE_START = re.compile(
    r"""(?i:exception|error|what\(\)|request|response|prompt|message|content|text|token|grammar|input|old|new)[:=]\ ?
    | [{] | (?i:pars(e|ing)|grammar) | (?<!File\ )(?<!\w)["'`]""",
    re.VERBOSE,
)
HARMLESS = re.compile(r"(srv +\w+: (done )?request: [A-Z]+ /[\w/.-]* [\d.:]+ \d+|(CUDA|ROCm) error: [\w ]+)$")


def redact(line: str) -> str:
    """Returns the line up to where a user's text may begin. The words that match a known failure are kept."""
    stamp = STAMP.match(line)
    start = stamp.end() if stamp else 0
    if not line[start:].strip() or HARMLESS.match(line, start):
        return line
    if not SERVER_LINE.match(line, start):
        prefix = ""
    elif quote := QUOTE_START.search(line, start):
        prefix = line[: quote.end() if quote[0].rstrip().endswith(":") else quote.start()]
    else:
        return line
    fault = "" if signatures.matched_text(prefix) else signatures.matched_text(line)
    return " ".join(filter(None, (prefix.rstrip(), fault, LEFT_OUT)))
