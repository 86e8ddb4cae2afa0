"""A lab with users' files planted in it, a model of what its owner has done, and the promises to check against that."""

import collections
import contextlib
import hashlib
import json
import os

import requests

from harness import faults, machines, parts, web
from harness.project import Project, answers, http, service
from llamarig.common import files, wire
from llamarig.protocol.gateway import Registry
from llamarig.protocol.names import FOLDERS

ROOT = "/home/rig/rig"
PORTS = {"fetched": 8080, "own": 8081, "extra": 8082, "lazy": 8083, "lazier": 8084}
RIVALS = ("lazy", "lazier")  # they load on demand, in one share
GATEWAY_PORT = 8000
OWN_MODEL = "models/own.gguf"
REGISTRY = "services/rig-gateway/registry.json"
COPIES = {"api-key": "run/api-key.copy", REGISTRY: "run/registry.copy", "state.json": "run/state.copy"}
PLACES = (*FOLDERS, ".", "engines/my-fork", "models/lab/a", "services/own", "services/rig-gateway")


@contextlib.contextmanager
def watched_lab(network, folder):
    hub = web.Hub()
    for name in "ab":
        hub.publish(f"lab/{name}", {f"{name}-Q8_0.gguf": parts.model()})
    with (
        machines.Machine(network, folder / "box", machines.ready()) as box,
        web.serving(hub, network.address) as endpoint,
    ):
        yield WatchedLab(box, folder, endpoint)


class WatchedLab:
    def __init__(self, box, folder, hub):
        self.box, self.folder, self.root = box, folder, box.root / ROOT.lstrip("/")
        self.project, self.stranger = Project(folder / "project"), Project(folder / "stranger")
        self.project.env["HF_ENDPOINT"] = hub
        self.stranger.hosts["box"] = box.variables(rig_root=ROOT, rig_services={})
        self.project.hosts["box"] = self.host = box.variables(rig_root=ROOT, rig_gateway={"port": GATEWAY_PORT})
        self.services = self.project.services()

        self.planted = {}  # the user's files, each as it was last seen to be
        self.keys, self.revoked = {}, {}  # by person
        self.keyed = True  # whether the models' own ports must ask for a key
        self.may_be_stopped, self.stopped_in_backup = set(), set()
        self.may_be_paused = self.must_be_paused = False
        self.knows_its_shares = True  # not where the state was lost, until the next deploy
        self.good_lock = ""  # while the lock file has conflict markers
        self.counts = collections.Counter()

        self.add_service("fetched", "lab/a:Q8_0")
        self.project.run("provision --host box")
        for place in PLACES:
            self.plant(f"{place}/notes.txt")
        self.put_own_model()
        self.add_service("own", f"{ROOT}/{OWN_MODEL}")
        for name, model in zip(RIVALS, (machines.inside(parts.model()), f"{ROOT}/{OWN_MODEL}"), strict=True):
            self.add_service(name, model, load="on_demand", share="room", idle=5, gate={"kind": "completion"})
        self.project.deploy()
        self.api_key = self.read("api-key").strip()
        self.keys["laptop"] = self.project.run("key add laptop").out.strip()

    def add_service(self, name, model, **more):
        self.services[name] = service(machines.inside(parts.server()), model, PORTS[name], **more)

    def deploy_begins(self):
        """One that drops the key may open the ports, even if it is cut off."""
        self.keyed &= self.host.get("rig_api_key", True)

    def deploy_passed(self):
        self.keyed = self.host.get("rig_api_key", True)
        self.knows_its_shares = True

    def plant(self, path):
        self.box.sh(f"mkdir -p $(dirname {ROOT}/{path}) && echo mine > {ROOT}/{path}", "rig")
        self.note(path)

    def put_own_model(self):
        self.box.sh(f"mkdir -p {ROOT}/models && cp {machines.inside(parts.model())} {ROOT}/{OWN_MODEL}", "rig")
        self.note(OWN_MODEL)

    def note(self, path):
        self.planted[path] = self._stamp(path)

    def delete_folder(self, name):
        faults.delete_folder(self.root / name)
        self.planted = {path: stamp for path, stamp in self.planted.items() if not path.startswith(f"{name}/")}

    def read(self, path):
        return files.read(self.root / path)

    def url(self, port):
        return f"http://{self.box.address}:{port}"

    def check(self):
        self.check_files()
        self.check_keys()
        self.check_ports()
        self.check_servers()
        self.check_status()

    def check_files(self):
        gone = [path for path, stamp in self.planted.items() if self._stamp(path) != stamp]
        assert not gone, f"the user's files are gone or changed: {gone}"

    def check_keys(self):
        assert self.api_key in self.read("api-key") + self.read(COPIES["api-key"]), "the API key is gone"
        stored = self._hashes_in(REGISTRY) | self._hashes_in(COPIES[REGISTRY])
        for person, key in self.keys.items():
            assert hashlib.sha256(key.encode()).hexdigest() in stored, f"the key of {person} is gone"
            assert self._gateway_says(key) != 401, f"the key of {person} is refused"
        for person, key in list(self.revoked.items())[-3:]:
            assert self._gateway_says(key) != 200, f"the revoked key of {person} works"

    def check_ports(self):
        assert self._gateway_says("") != 200, "the gateway is open"
        if not self.keyed:
            return
        for name, port in PORTS.items():
            assert self._status_of(f"{self.url(port)}/props", "") != 200, f"the port of {name} is open"

    def check_servers(self):
        def running(names):
            return [name for name in names if self.box.processes(rf"^\S+llama-server .*--port {PORTS[name]}")]

        assert not (self.must_be_paused and running(PORTS)), "the host is paused, and a server runs"
        if self.knows_its_shares and running(RIVALS) == list(RIVALS):  # one may have followed the other meanwhile
            assert running(RIVALS) != list(RIVALS), "two of one share run together"

    def check_request(self, name):
        """Through the gateway. It is answered by that model or refused, and refused only where `status` says why."""
        was_well = self._servers_if_all_is_well()
        body = {"model": name, "prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
        try:
            reply = http("POST", f"{self.url(GATEWAY_PORT)}/v1/completions", self.keys["laptop"], json=body, timeout=30)
        except requests.RequestException:
            reply = None
        if reply is not None and reply.ok:
            self.counts["answered on demand"] += 1
            assert reply.json()["model"] == name and not self.must_be_paused, f"{name} was asked: {reply.text}"
        elif was_well and was_well.get("rig-gateway") and not (self.may_be_paused or name in self.may_be_stopped):
            assert self._servers_if_all_is_well() is None, f"status exits 0, and {name} is not loaded for a request"

    def check_status(self):
        """A server may be restarted between two looks, so only one that was well before and after counts."""
        servers = self._servers_if_all_is_well()
        if servers is None:
            self.counts["status exited 1"] += 1
            return
        self.counts["status exited 0"] += 1
        for name in sorted(set(self.services) - self.may_be_stopped - set(RIVALS)):
            if self.may_be_paused and not servers[name]:
                continue
            self.counts["answers checked"] += 1
            if not answers(self.url(PORTS[name]), self.api_key):
                assert self._servers_if_all_is_well() != servers, f"status exits 0, and {name} does not answer"

    def _servers_if_all_is_well(self):
        status = self.project.run("status --json", None)
        if status.status:
            return None
        return {name: each["pid"] for name, each in json.loads(status.out)["hosts"]["box"]["services"].items()}

    def _hashes_in(self, registry):
        try:
            return {key.sha256 for key in wire.loads(Registry, self.read(registry)).people.live().values()}
        except ValueError:
            return set()

    def _gateway_says(self, key):
        return self._status_of(f"{self.url(GATEWAY_PORT)}/v1/models", key)

    def _status_of(self, url, key):
        try:
            return http("GET", url, key, timeout=2).status_code
        except requests.RequestException:
            return None

    def _stamp(self, path):
        try:
            status = os.stat(self.root / path)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns
