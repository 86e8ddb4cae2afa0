"""What the steps of `./run proof` work with: this machine as a host, and the report."""

import shutil
import time
import traceback
from pathlib import Path

from harness import hollow, parts
from harness.project import Project, free_port

BUILD_SECONDS = 7200
# None of these needs the network or a package of the system's.
CMAKE = {"LLAMA_BUILD_UI": "OFF", "LLAMA_OPENSSL": "OFF"}
HEALTH = {"interval": 1, "hang_after": 6}
GATE = {"budget": 60, "max_slowdown": 0.5}  # what is tried is the output, perhaps on a desktop that is in use
CACHES = {"cache-type-k": "q4_0", "cache-type-v": "q4_0", "flash-attn": "on"}


class Skipped(Exception):
    """A step that this machine or this tree cannot take."""


class Report:
    """A Markdown file, which is whole after each step."""

    def __init__(self, file, private):
        """`private` has paths that are not to be shown, each with what stands for it."""
        self.file, self._private, self.failures = file, private, 0
        file.write_text("")

    def add(self, text):
        for path, name in self._private.items():
            text = text.replace(str(path), name)
        print(text, flush=True)
        with self.file.open("a") as opened:
            opened.write(f"{text}\n")

    def step(self, title, action, *arguments):
        """Runs one, which returns what it measured, and says whether it passed."""
        began = time.monotonic()
        try:
            outcome, detail = "passed", action(*arguments)
        except Skipped as reason:
            outcome, detail = "skipped", reason
        except Exception as error:
            self.failures += 1
            output = "".join(traceback.format_exception(error, limit=-1))[-4000:]
            outcome, detail = "FAILED", f"\n\n```\n{output.strip()}\n```\n"
        self.add(f"- **{outcome}**, {time.monotonic() - began:.0f} s: {title}. {detail}")
        return outcome == "passed"


class Lab:
    """This machine as a host, with a rig_root and a copy of the source tree of its own."""

    def __init__(self, folder, source, model):
        self.project, self.tree, self.model = Project(folder / "project"), folder / "source", model
        self.project.hosts["local"] = {"ansible_connection": "local", "rig_runtime": "process"}
        self.project.hosts["local"]["rig_root"] = folder / "rig"
        shutil.copytree(source, self.tree, symlinks=True, ignore=_not_source)
        parts.git(self.tree, "init", "--initial-branch=main")
        self.commit("Import")
        self.host = self.project.report("doctor", None)
        self.card = next(iter(self.host["gpus"]), None)

    def commit(self, subject):
        parts.git(self.tree, "add", "--all", "--force")
        parts.git(self.tree, "commit", "--no-gpg-sign", "--no-verify", "--allow-empty", "--message", subject)

    def entry(self, args, **more):
        engine = {"git": self.tree, "ref": "main", "cmake": CMAKE}
        on_one_card = {"gpus": [self.card["index"]]} if self.card else {}
        return (
            {"engine": engine, "port": free_port(), "args": args, "health": HEALTH, "gate": GATE} | on_one_card | more
        )

    def hollow_entry(self, files, args):
        """Its answers are noise, so its gate asks nothing."""
        if not self.card:
            raise Skipped("There is no card.")
        paths = {part: hollow.model(*file) for part, file in files.items()}
        usual = {"n-gpu-layers": 99, "parallel": 1, "cache-ram": 0} | CACHES
        return self.entry(usual | args, gate={"kind": "health"}, **paths) | {"health": {}}

    def want(self, **services):
        self.project.hosts["local"]["rig_services"] = services

    def deploy(self):
        done = self.project.run("deploy", None, timeout=BUILD_SECONDS)
        if "unknown model architecture" in done.err:
            raise Skipped("This tree does not know that architecture.")
        assert done.status == 0, done.text

    def fit(self):
        """Returns what `fit` says of the service `big`, and of its card."""
        report = self.project.report("fit", None)
        return report["services"]["big"], next(iter(report["devices"].values()))

    def clear(self):
        self.want()
        self.deploy()


def _not_source(folder, names):
    return [name for name in names if name in (".git", "node_modules") or Path(folder, name, "CMakeCache.txt").exists()]
