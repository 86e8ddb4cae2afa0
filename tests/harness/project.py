"""A project folder, driven through the real command line."""

import contextlib
import copy
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import requests
import yaml

from harness import parts
from llamarig.common import files

BIN = Path(sys.executable).parent
SMALL = {"ctx-size": 512, "threads": 1, "parallel": 1, "reverse-prompt": "."}  # one sentence is answer enough
WORDY = {"reverse-prompt": None}
ENDLESS = {"ignore_eos": True, "stop": ["never said"]}  # for a request
QUICK = {"interval": 0.5, "hang_after": 4, "drain": 5}
# A gate with few questions and samples, and no verdict on a busy machine's speed.
LENIENT = {"kind": "completion", "max_slowdown": 0.9, "budget": 12}
PORTS = range(20000, 32000)  # above those that llamarig chooses, and below those that Linux gives out

# A shell starts a background job with Ctrl-C ignored, and the tasks that we start would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


class Project:
    def __init__(self, root):
        self.root, self.hosts, self.program = root, {}, [str(BIN / "llamarig")]
        self.env = {**os.environ, "XDG_CACHE_HOME": str(root / "cache"), "NO_PROXY": "*"}
        for name in ("LLAMARIG_TRACEBACK", "PYTHONDONTWRITEBYTECODE"):
            self.env.pop(name, None)
        (root / "inventory").mkdir(parents=True, exist_ok=True)

    def save(self):
        (self.root / "inventory/hosts.yml").write_text(
            yaml.safe_dump({"all": {"hosts": json.loads(json.dumps(self.hosts, default=str))}}, sort_keys=False)
        )

    def services(self, host=None):
        return self.hosts[host or next(iter(self.hosts))].setdefault("rig_services", {})

    def start(self, line, **options):
        if self.hosts:
            self.save()
        argv = [*self.program, *(line.split() if isinstance(line, str) else map(str, line))]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, cwd=self.root, env=self.env, **pipes | options)

    def run(self, line, status=0, stdin=None, timeout=400):
        result = finish(self.start(line, stdin=subprocess.PIPE), stdin, timeout)
        assert status is None or result.status == status, f"`{line}` exited {result.status}\n{result.text}"
        return result

    def on_a_terminal(self, line, typed):
        keyboard, terminal = os.openpty()
        try:
            os.write(keyboard, typed.encode())
            child = self.start(line, stdin=terminal)
            out, err = child.communicate(timeout=200)
        finally:
            os.close(keyboard)
            os.close(terminal)
        return Run(child.returncode, out, err)

    def with_password(self, line, password):
        """Typed only once it is asked for, since the question discards what was typed ahead."""
        keyboard, terminal = os.openpty()
        try:
            child = self.start(line, stdin=terminal, start_new_session=True)
            assert b"password" in os.read(child.stderr.fileno(), 4096)
            os.write(keyboard, f"{password}\n".encode())
            return finish(child, timeout=200)
        finally:
            os.close(keyboard)
            os.close(terminal)

    def report(self, line, status=0, host=None):
        hosts = json.loads(self.run(f"{line} --json", status).out)["hosts"]
        return hosts[host or next(iter(hosts))]

    def status(self, name, host=None):
        return self.report(f"status --host {host or next(iter(self.hosts))}", None)["services"][name]

    def states(self, host=None):
        """Of its models."""
        services = self.report(f"status --host {host or next(iter(self.hosts))}", None)["services"]
        return {name: each["state"] for name, each in services.items() if name != "rig-gateway"}

    def incidents(self, name):
        return self.report(f"why --service {name}")["services"][name]["incidents"]

    def deploy(self, more="", status=0):
        return self.run(f"deploy --host {next(iter(self.hosts))} {more}", status)

    def clone(self, folder):
        """Another checkout of the project as it is now."""
        self.save()
        other = Project(shutil.copytree(self.root, folder, ignore=shutil.ignore_patterns("cache")))
        other.hosts, other.env = copy.deepcopy(self.hosts), self.env | {"XDG_CACHE_HOME": str(folder / "cache")}
        return other

    def replaced(self, pid, name="chat"):
        """Waits for a healthy server other than that one, and returns its status."""
        return eventually(lambda: (now := self.status(name))["state"] == "healthy" and now["pid"] != pid and now, 60)

    def crash(self, name="chat"):
        """Kills a server on this machine, and waits for the next."""
        os.kill(pid := self.status(name)["pid"], signal.SIGKILL)
        return self.replaced(pid, name)

    def watchdog(self):
        """Its PID, on this machine."""
        return int((self.rig_root / "run/watchdog.pid").read_text().split()[1])

    def lock(self, host=None):
        return json.loads((self.root / "llamarig.lock").read_text())["hosts"][host or next(iter(self.hosts))]


def finish(child, stdin=None, timeout=400):
    """Waits for a task that was started. It may fail, but not crash."""
    try:
        out, err = child.communicate(stdin, timeout=timeout)
    except subprocess.TimeoutExpired as late:
        raise AssertionError(f"{late}, and had said {late.stdout} {late.stderr}") from None
    finally:
        child.kill()
    assert "Traceback" not in out + err and "Unexpected error" not in out + err, out + err
    return Run(child.returncode, out, err)


def service(server, model, /, port=None, args=(), **more):
    entry = {"engine": {"path": str(server)}, "model": str(model), "port": port or free_port(), "health": dict(QUICK)}
    return entry | {"args": SMALL | dict(args)} | more


def url(entry):
    """Of a service on this machine."""
    return f"http://127.0.0.1:{entry['port']}"


def free_port():
    """One that stays free until the test uses it, however many tests run."""
    for _ in PORTS:
        port = _next_port()
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"No port in {PORTS} is free.")


def _next_port():
    """All test processes take their turn at one counter."""
    counter = parts.CACHE / "ports-given"
    parts.CACHE.mkdir(parents=True, exist_ok=True)
    with files.locked(parts.CACHE / ".ports-given.lock"):
        given = int(files.read(counter) or 0)
        counter.write_text(str(given + 1))
    return PORTS[given % len(PORTS)]


def eventually(condition, seconds=40, every=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(every)
    return found


def http(method, url, key="", **options):
    with requests.Session() as session:
        session.trust_env = False
        headers = options.pop("headers", {}) | ({"Authorization": f"Bearer {key}"} if key else {})
        return session.request(method, url, headers=headers, **{"timeout": 60} | options)


def answers(url, key="", model="any"):
    """Whether the real model says what it should."""
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "max_tokens": 8,
        "temperature": 0,
    }
    try:
        reply = http("POST", f"{url}/v1/chat/completions", key, json=body, timeout=15)
    except requests.RequestException:
        return False
    return reply.ok and "Paris" in reply.json()["choices"][0]["message"]["content"]
