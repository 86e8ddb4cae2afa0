"""`bench` beside llama-benchy on the same server."""

import json
import random
import statistics

from common import entry, lab, say, tool
from harness import parts, web
from llamarig.agent.bench import prompts

TURNS = 3

with lab(1) as (project, (box,), _):
    project.hosts["h0"]["rig_api_key"] = False
    project.services()["chat"] = entry(8080)
    project.run("deploy --host h0")

    chance, saved = random.Random(1), project.root / "benchy.json"
    (project.root / "book.txt").write_text("".join(prompts.PIECES["prose"](chance) for _ in range(5000)))
    theirs, ours = {"pp": [], "tg": []}, {"pp": [], "tg": []}
    with web.folder(project.root) as site:
        options = f"--base-url http://{box.address}:8080/v1 --model {parts.MODEL_REPO} --book-url {site}/book.txt"
        options += f" --pp 256 --tg 48 --exact-tg --no-cache --runs 3 --format json --save-result {saved}"
        for _ in range(TURNS):
            parts.run(
                tool("llama-benchy==0.4.0"),
                "-m",
                "llama_benchy",
                *options.split(),
                env=project.env | {"NO_PROXY": f"{box.address},127.0.0.1"},
            )
            row = project.report("bench --host h0 --kinds prose --prompt 226 --tokens 48")["services"]["chat"]["rows"][
                0
            ]
            for short, name in (("pp", "prefill"), ("tg", "generated")):
                theirs[short] += json.loads(saved.read_text())["benchmarks"][0][f"{short}_throughput"]["values"]
                ours[short] += row[f"{name}_per_second"]["values"]
    for short in ours:
        shown = [
            f"{statistics.fmean(each):.1f} +- {statistics.stdev(each):.1f}" for each in (ours[short], theirs[short])
        ]
        say(f"{short} tokens/s by bench and by llama-benchy", shown)
