"""`fit` against a real CUDA build on simulated cards, over seeded set-ups of which most are near the limit."""

import contextlib
import random
import statistics
import tempfile
from pathlib import Path

from common import say
from harness import card, hollow
from harness.project import Project
from llamarig.config import flags

NEAR_MIB = 500
CARDS = [["3090"], ["3090"], ["5090"], ["5060ti"], ["3090", "3090"], ["5090", "3090"]]
UNBUILT = {"git": "https://example.com/fork.git", "ref": "main"}  # so `fit` has only its formulas


def set_up(chance, shapes):
    shape, cards = chance.choice(shapes), chance.choice(CARDS)
    cache, blocks = chance.choice(["f16", "f16", "q8_0", "q4_0"]), shape.values["block_count"]
    args = {"ctx-size": chance.choice([4, 16, 32, 64, 128]) * 1024, "n-gpu-layers": 99, "flash-attn": "on"}
    args |= {"cache-type-k": cache, "cache-type-v": cache, "ubatch-size": chance.choice([256, 512, 512, 1024, 2048])}
    args |= chance.choice([{}, {"parallel": 1}, {"parallel": 2}]) | {"cache-ram": 0, "ctx-checkpoints": 0}
    placements = [{}, {}, {"n-gpu-layers": blocks - chance.randint(1, 8)}, {"n-gpu-layers": None}]
    placements += [{"n-gpu-layers": None, "ctx-size": None}, {"ctx-size": None}]
    placements += [{"override-tensor": rf"blk\.[0-{chance.randint(1, 9)}]\.ffn_(up|down)=CPU"}]
    if "expert_count" in shape.values:
        placements += [{"n-cpu-moe": chance.randint(1, 30)}, {"override-tensor": r"blk\.(1|2)\d\.ffn_.*_exps=CPU"}]
    if len(cards) > 1:
        placements += [{"tensor-split": f"{chance.randint(1, 3)},1"}, {"device": "CUDA1"}]
    if cache == "f16" and args["ctx-size"] <= 16384:
        placements += [{"flash-attn": "off"}]
    args = {flag: str(value) for flag, value in (args | chance.choice(placements)).items() if value is not None}
    return hollow.model(shape, chance.choice(["Q3_K", "Q4_K"])), cards, args


def verdict(project, engine, entry):
    """Whether it fits, and its MiB on the cards."""
    project.services()["a"] = entry | {"engine": engine}
    report = project.report("fit", None)
    used = [each["used_mib"] for device, each in report["devices"].items() if device != "RAM"]
    return report["services"]["a"]["fits"], sum(used)


def trial(chance, project, cards, build, shapes):
    model, names, args = set_up(chance, shapes)
    words = ["--model", model, *(word for flag, value in args.items() for word in flags.words(flag, value))]
    cards.fit(*names)
    held = cards.load(build, *words)[0]
    # How near the limit is goes by what the server took of the empty cards, and not by what `fit` says.
    near = bool(held) and chance.random() < 0.85
    with contextlib.ExitStack() as stack:
        if near:
            free = [size + chance.randint(-NEAR_MIB, NEAR_MIB) for size in held[: len(names)]]
            taken = [max(0, cards.free_mib(at) - max(NEAR_MIB, size)) for at, size in enumerate(free)]
            stack.enter_context(cards.occupied("neighbour", *taken))
            held = cards.load(build, *words)[0]
        entry = {"model": str(model), "port": 8080, "args": args, "env": cards.env(build)}
        engines = {"with the binary": {"path": str(build.server)}, "by formula": UNBUILT}
        verdicts = {way: verdict(project, engine, entry) for way, engine in engines.items()}
    print(model.name, *names, *words[2:], "->", held and sum(held), *verdicts.values(), flush=True)
    return near, held and sum(held), verdicts


def compare(build, shapes, count=100, seed=1):
    with tempfile.TemporaryDirectory() as folder:
        project, cards = Project(Path(folder, "project")), card.Cards(Path(folder, "cards"))
        project.hosts["local"] = {"ansible_connection": "local", "rig_root": f"{folder}/rig"}
        project.env["PATH"] = f"{cards.folder}:{project.env['PATH']}"
        project.env |= cards.driver_env(build)
        chance = random.Random(seed)
        trials = [trial(chance, project, cards, build, shapes) for _ in range(count)]
    say("near the limit", sum(near for near, *_ in trials))
    say("loaded", sum(bool(held) for _, held, *_ in trials))
    for way in trials[0][-1]:
        results = [(held, verdicts[way][0]) for _, held, verdicts in trials]
        errors = sorted(abs(verdicts[way][1] / held - 1) for _, held, verdicts in trials if held)
        say(f"{way}: refused, and loads", sum(bool(held) and fits is False for held, fits in results))
        say(f"{way}: yes, and does not load", sum(not held and fits is True for held, fits in results))
        say(f"{way}: maybe, and does not load", sum(not held and fits is None for held, fits in results))
        say(f"{way}: maybe, and loads", sum(bool(held) and fits is None for held, fits in results))
        say(f"{way}: median and largest error", f"{statistics.median(errors):.2%}, {errors[-1]:.2%}")
        say(f"{way}: totals off by over 3%", sum(each > 0.03 for each in errors))


if __name__ == "__main__":
    compare(card.conda_build(), [hollow.qwen3(), hollow.qwen3(moe=True), hollow.deepseek2(), hollow.nemotron_h()])
