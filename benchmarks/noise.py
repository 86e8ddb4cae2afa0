"""The divergence that other kernels cause by rounding alone, which `gate.max_divergence` must stay above.

MODELS lists GGUF files, as PATH does, and SERVER may name a llama-server. Each model is deployed, and then compared
with itself without flash attention and with another size of batch.
"""

import json
import os
import tempfile
from pathlib import Path

from common import say
from harness import parts
from harness.project import Project, service

KINDS = {"MiniLM": {"embeddings": True}, "marco": {"reranking": True}}  # by a part of the file's name

for model in os.environ.get("MODELS", str(parts.model())).split(":"):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        kind = next((flags for mark, flags in reversed(KINDS.items()) if mark in model), {})
        entry = service(os.environ.get("SERVER") or parts.server(), model, args=kind)
        entry["gate"] = {"max_slowdown": 1, "max_divergence": 10}
        if not kind:
            entry["args"] |= {"ctx-size": 4096, "parallel": 2}
            entry["gate"] |= {"kind": "completion", "prompt": "One, two, three,", "expect": "four"}
        host = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": Path(folder, "rig")}
        project.hosts["local"] = host | {"rig_services": {"model": entry}}
        try:
            project.run("deploy")
            entry["args"] |= {"flash-attn": "off"} | ({} if kind else {"ubatch-size": 48})
            (table,) = json.loads(project.run("deploy --compare --json", timeout=3600).out)["hosts"]["local"]["tables"]
            say(Path(model).name, {name: new for name, _, new in table["rows"] if name.startswith("divergence")})
        finally:
            project.run("destroy --yes", None)
