"""Patterns for the log lines that show a server at work, and for the noise that llamarig's own polling causes."""

import re

WORK = re.compile(r"\bslot +\w+:|eval time|kv cache rm|prompt processing|n_decoded|tokens/s|tokens per second")

POLLED = r"\S*/(?:health|slots|props|models|metrics)"
NOISE = re.compile(
    "|".join(
        [
            r"^\s*$",
            r"all slots are idle",
            r"process_single_task\] slot data",  # ik_llama.cpp
            rf'status=200 method="GET" path="{POLLED}"',  # ik_llama.cpp
            rf"request: GET {POLLED} \S+ 200",  # llama.cpp, until early 2026
            rf'"GET {POLLED} HTTP/1.1" 200',  # vLLM and SGLang
            # llamarig tries each port without a key. For a client's request, another line follows.
            r"(?i:unauthorized): Invalid API Key",
            r"request: POST \S*/v1/chat/completions (?:127\.0\.0\.1|::1|172\.\d+\.0\.1) 401",  # from the host itself
        ]
    )
)
