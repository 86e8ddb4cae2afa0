"""A cold deploy of the real llama.cpp, and a rebuild after a change to one file."""

from common import entry, lab, say, timed
from harness import forks, parts, web

CHANGED = "src/llama-context.cpp"


def job_seconds(box, kind):
    folder = max(
        (box.root / "home/rig/.local/share/llamarig/jobs").glob(f"{kind}-*"), key=lambda each: each.stat().st_mtime
    )
    return (folder / "status.json").stat().st_mtime - (folder / "job.json").stat().st_mtime


hub = web.Hub()
hub.bytes_per_second = 128 << 10  # so that the download is of the same order as the build
with lab(1) as (project, (box,), network), web.serving(hub, network.address) as project.env["HF_ENDPOINT"]:
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    parts.run("git", "clone", parts.source(), fork := project.root / "fork")
    with forks.served(fork, network.address) as url:
        engine, gate = {"git": url, "cmake": parts.QUICK_BUILD}, {"kind": "completion", "max_slowdown": 0.5}
        project.services()["chat"] = entry(8080, engine=engine, model="lab/tiny:Q8_0", gate=gate)
        whole = timed(lambda: project.run("deploy --host h0", timeout=3600))
        cold, download = job_seconds(box, "build"), job_seconds(box, "download")
        load = project.report("history")["services"]["chat"]["generations"][0]["figures"]["load_seconds"]
        say(
            "cold deploy, its build, its download and the load, s",
            [round(each, 1) for each in (whole, cold, download, load)],
        )
        say("cold deploy less the load, over the longer job", (whole - load) / max(cold, download))

        with (fork / CHANGED).open("a") as file:
            file.write("int one_more_function() { return 1; }\n")
        parts.git(fork, "commit", "--all", "--message", "Change one file")
        say("the whole rebuild, with its gate, s", timed(lambda: project.run("rebuild --host h0", timeout=3600)))
        say("its build, s", job_seconds(box, "build"))
        say("its build over the cold one", job_seconds(box, "build") / cold)
