"""The lab that `soak` strikes: two hosts, their clients, and on each a plain `Restart=always` unit to compare with."""

import contextlib
import http.client
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from common import lab as booted
from harness import forks, images, machines, parts
from harness.project import service
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.common.commands import wait_until

GATEWAY_PORT, PLAIN_PORT = 8000, 8090
# Each model that is always loaded, by host and name, with its port. `chat` has a replica on each host.
ALWAYS = {("h0", "chat"): 8080, ("h0", "small"): 8081, ("h1", "chat"): 8080}
IN_A_CONTAINER = ("h1", "chat")
ON_DEMAND = {("h1", "lazy"): 8082, ("h1", "lazier"): 8083}
# So that a fault takes seconds, where the defaults take a minute or more.
HEALTH = {"interval": 0.5, "hang_after": 4, "drain": 5, "check_every": 6, "check_idle_after": 3}
ARGS = {"ctx-size": 512, "parallel": 2, "no-mmap": True, "ubatch-size": 16, "cache-ram": 0}
GATE = {"kind": "completion", "max_slowdown": 0.9}
HANGS_AFTER = 150  # longer than the gateway's `wait`


@dataclass
class Request:
    model: str
    began: float
    ended: float
    outcome: str


def ask(address, port, key, model, seconds):
    body = {"model": model, "prompt": "The capital of France is", "max_tokens": 2, "temperature": 0, "stream": True}
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=seconds)) as connection:
        try:
            connection.request("POST", "/v1/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except TimeoutError:
            return "hung"
        except (OSError, http.client.HTTPException):
            return "cut"
    if response.status != 200:
        return f"HTTP {response.status}"
    if "[DONE]" not in text or '"error"' in text:
        return "cut"
    chunks = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    if {chunk["model"] for chunk in chunks} != {model}:
        return "wrong model"
    return "answered" if "Paris" in "".join(chunk["choices"][0]["text"] for chunk in chunks) else "garbage"


@contextlib.contextmanager
def running():
    with booted(2) as (project, boxes, network), contextlib.ExitStack() as stack:
        fork = forks.Fork(project.root / "fork", machines.inside(parts.server()))
        fork.url = stack.enter_context(forks.served(fork.folder, network.address))
        for box in boxes:
            stack.enter_context(_small_disk(box))
        lab = Lab(project, dict(zip(project.hosts, boxes, strict=True)), fork)
        with lab.under_load():
            yield lab


@contextlib.contextmanager
def _small_disk(box):
    """For rig_root. It is mounted from outside, so it outlasts the host's reboots."""
    box.sh(f"mkdir -p {box.rig_root}", "rig")
    box.cut_power()
    folder = box.root / box.rig_root.lstrip("/")
    owner = folder.stat()
    parts.run("mount", "-t", "tmpfs", "-o", f"size=96m,uid={owner.st_uid},gid={owner.st_gid},mode=700", "rig", folder)
    try:
        box.boot()
        yield
    finally:
        box.cut_power()
        parts.run("umount", "--lazy", folder)


class Lab:
    def __init__(self, project, hosts, fork):
        self.project, self.hosts, self.fork = project, hosts, fork
        self.requests = []
        self.exposed = "h1"  # the host that may lose its power or its watchdog
        self.tracers = contextlib.ExitStack()  # they hold the threads that a fault has stopped
        images.start_docker(hosts["h1"])
        hosts["h1"].sh("systemctl enable docker")
        images.build(hosts["h1"], "lab/server")
        rivals = {"load": "on_demand", "share": "room", "turn": 1}
        project.hosts["h0"]["rig_gateway"] = {"port": GATEWAY_PORT}
        self._add("h0", "chat", engine=fork.engine())
        self._add("h0", "small", runtime="process")
        self._add("h1", "chat", engine={"image": "lab/server"})
        self._add("h1", "lazy", **rivals)
        self._add("h1", "lazier", runtime="process", **rivals)
        project.run("deploy --host all")
        self.key = project.run("key add soak").out.strip()
        self._api_keys = {name: box.api_key() for name, box in hosts.items()}
        for box in hosts.values():
            self._add_plain_unit(box)

    def _add(self, host, name, **more):
        server, model = machines.inside(parts.server()), machines.inside(parts.model())
        port = (ALWAYS | ON_DEMAND)[host, name]
        self.project.services(host)[name] = service(server, model, port, ARGS, health=HEALTH, gate=GATE, **more)

    def _add_plain_unit(self, box):
        box.sh(f"ln -s {machines.inside(parts.server())} /usr/local/bin/llama-server")
        flags = f"-m {machines.inside(parts.model())} -a plain -c 512 -t 1 --no-mmap --host 0.0.0.0 --port {PLAIN_PORT}"
        unit = f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/usr/local/bin/llama-server {flags}\n"
        unit += "Restart=always\n[Install]\nWantedBy=multi-user.target\n"
        box.sh("cat > /etc/systemd/system/plain.service && systemctl enable --now plain", stdin=unit)

    @contextlib.contextmanager
    def under_load(self):
        done = threading.Event()

        def client(models, pause):
            for model in itertools.islice(itertools.cycle(models), 100_000):
                if done.wait(pause):
                    return
                began = time.monotonic()
                outcome = self.through_the_gateway(model, HANGS_AFTER)
                self.requests.append(Request(model, began, time.monotonic(), outcome))

        habits = [(["chat"], 1.5), (["chat"], 2), (["small"], 2), (["lazy"] * 5 + ["lazier"] * 5, 2)]
        with ThreadPoolExecutor(len(habits)) as pool:
            clients = [pool.submit(client, *habit) for habit in habits]
            try:
                yield
            finally:
                done.set()
        for each in clients:
            each.result()

    def through_the_gateway(self, model, seconds):
        return ask(self.hosts["h0"].address, GATEWAY_PORT, self.key, model, seconds)

    def answers(self, host, name):
        """On its own port."""
        return ask(self.hosts[host].address, ALWAYS[host, name], self._api_keys[host], name, 5) == "answered"

    def plain_answers(self, host):
        return ask(self.hosts[host].address, PLAIN_PORT, "", "plain", 3) == "answered"

    def server(self, host, port):
        """Its PID outside the host, or None."""
        return next(iter(self.hosts[host].processes(rf"^\S*llama-server .*--port {port}")), None)

    def gateway_pid(self):
        return next(iter(self.hosts["h0"].processes(r"^\S*python\S* .* gateway --host")), None)

    def watchdog(self, host):
        """Not the `sg` that it may run under."""
        return next(map(Process.find, self.hosts[host].processes(r"^\S*python\S* .*agent/current watchdog")), None)

    def pids(self):
        found = {place: self.server(place[0], port) for place, port in ALWAYS.items()}
        return found | {("h0", "rig-gateway"): self.gateway_pid()}

    def restarts_on_demand(self):
        """These come and go with their clients, so only the watchdog's own count tells a restart."""
        notes = {place: files.read(self.root(place[0]) / f"run/{place[1]}.watch") for place in ON_DEMAND}
        return {place: json.loads(note or "{}").get("restarts") for place, note in notes.items()}

    def root(self, host):
        box = self.hosts[host]
        return box.root / box.rig_root.lstrip("/")

    def what_is_wrong(self):
        """Nothing, once every model answers on the path of its clients and `status` agrees."""
        for host, name in ALWAYS:
            if not self.answers(host, name):
                return f"{name} does not answer on {host}"
        loaded = [name for (host, name), port in ON_DEMAND.items() if self.server(host, port)]
        for model in ("chat", "small", *(loaded or ["lazy"])):
            if (outcome := self.through_the_gateway(model, 15)) != "answered":
                return f"{model} through the gateway: {outcome}"
        status = self.project.run("status --host all", None)
        return status.text if status.status else ""

    def wait_until_well(self, seconds):
        """Returns what is still wrong."""
        wrong = []
        wait_until(lambda: wrong.append(self.what_is_wrong()) or not wrong[-1], seconds, every=1)
        return wrong[-1]
