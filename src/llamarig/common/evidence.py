"""Takes users' text out of a server's log, before it is kept as evidence, shown on the page or put in a report.

A server may print any part of a request, even on lines of its own. So only lines of a known form are kept.
"""

import re

from llamarig.common import signatures

LEFT_OUT = "[left out]"
STAMP = re.compile(r"(\d+\.\d\d\.\d{3}\.\d{3} [IWE] )?")  # llama.cpp's. A line at its debug level is not kept
SERVERS_OWN = re.compile(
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
QUOTING = re.compile(
    r"""(?i:exception|error|what\(\)|request|response|prompt|message|content|text|token|grammar|input|old|new)[:=]\ ?
    | [{] | (?i:pars(e|ing)|grammar) | (?<!File\ )(?<!\w)["'`]""",
    re.VERBOSE,
)
HARMLESS = re.compile(r"(srv +\w+: (done )?request: [A-Z]+ /[\w/.-]* [\d.:]+ \d+|(CUDA|ROCm) error: [\w ]+)$")


def cleaned(line: str) -> str:
    """Returns the line up to where a user's text may begin. The words by which a known fault is recognised stay."""
    stamp = STAMP.match(line)
    start = stamp.end() if stamp else 0
    if not line[start:].strip() or HARMLESS.match(line, start):
        return line
    if not SERVERS_OWN.match(line, start):
        kept = ""
    elif quoting := QUOTING.search(line, start):
        kept = line[: quoting.end() if quoting[0].rstrip().endswith(":") else quoting.start()]
    else:
        return line
    fault = "" if signatures.words_in(kept) else signatures.words_in(line)
    return " ".join(filter(None, (kept.rstrip(), fault, LEFT_OUT)))
