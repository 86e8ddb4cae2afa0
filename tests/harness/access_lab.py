"""Two hosts on this machine, a model of who should get in, and the steps that might make that untrue.

The model knows only what the lab's owner has typed. A key is *live*, *dead* once it was revoked or replaced, or *lost*
from a wipe until a backup that has it is restored.
"""

import collections
import contextlib
import dataclasses
import functools
import os
import shutil
import signal

import requests

from harness import parts, random_steps
from harness.project import Project, eventually, free_port, http, service, url
from llamarig.agent.gateway import registry_store
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.system import processes
from llamarig.common import files

HOSTS = ("a", "b")
STEPS = {}
step = functools.partial(random_steps.step, steps=STEPS)


@dataclasses.dataclass
class Person:
    key: str
    host: str | None = None  # whose model alone it may use
    requests: int = 0
    admin: bool = False
    is_lost: bool = False


@contextlib.contextmanager
def access_lab(folder):
    lab = AccessLab(folder)
    try:
        lab.deploy()
        yield lab
    finally:
        for host in HOSTS:
            lab.wipe(host)


class AccessLab:
    def __init__(self, folder):
        self.folder, self.project, self.counts = folder, Project(folder / "project"), collections.Counter()
        self.project.env |= parts.offline_pip()
        self.gateway, self.gateway_ports = "a", {host: free_port() for host in HOSTS}
        self.people, self.dead = {}, []
        self.api_keys, self.lost_api_keys, self.dead_api_keys = ({host: set() for host in HOSTS} for _ in range(3))
        self.borrowed = {host: set() for host in HOSTS}  # the API keys that came from the other's backup
        self.doubtful = {host: set() for host in HOSTS}  # of those, the ones that the other has replaced since
        self.backups = collections.defaultdict(lambda: {host: set() for host in HOSTS})  # by file: the keys in it
        for host in HOSTS:
            entry = service(
                parts.server(), parts.model(), gate={"kind": "health"}, env={"LLAMA_API_KEY": f"{host}-own"}
            )
            self.project.hosts[host] = {
                "ansible_connection": "local",
                "rig_runtime": "process",
                "rig_api_key": True,
                "rig_root": folder / f"{host}-root-0",
                "rig_services": {f"{host}-0": entry},
            }
        self.project.hosts["a"]["rig_gateway"] = {"port": self.gateway_ports["a"]}

    def root(self, host):
        return self.project.hosts[host]["rig_root"]

    def name(self, host):
        return next(iter(self.project.services(host)))

    def entry(self, host):
        return self.project.services(host)[self.name(host)]

    def key_file(self, host):
        return set(files.read(self.root(host) / "api-key").split())

    def run(self, line, host="all", chance=None, **options):
        """With a chance it may be cut off, and is then run again, as its user would."""
        if chance and random_steps.attempt(self, chance, line, host=host) is not None:
            return None
        result = self.project.run(f"{line} --host {host}", **options)
        print(f"{line} --host {host}\n{result.text}")
        return result.out

    def deploy(self, host="all", chance=None):
        self.run("deploy", host, chance)
        for each in HOSTS:
            if not self.api_keys[each]:  # the deploy has made one
                self.api_keys[each] = self.key_file(each)

    def replaced_api_keys(self, host):
        self.dead_api_keys[host] |= self.api_keys[host] | self.lost_api_keys[host]
        self.api_keys[host], self.lost_api_keys[host] = self.key_file(host), set()

    def wipe(self, host):
        """As a new disk would, with no word to llamarig. The watchdog goes first, or it would start the rest again."""
        roots = str(self.folder / f"{host}-root-")
        for _ in range(2):
            for process in processes.of_this_user():
                if process.folder.startswith(roots) or any(word.startswith(roots) for word in process.argv):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, signal.SIGKILL)
                    eventually(lambda: not process.alive)  # noqa: B023
        for root in self.folder.glob(f"{host}-root-*"):
            shutil.rmtree(root)
        self.lost_api_keys[host] |= self.api_keys[host]
        self.api_keys[host] = set()
        for person in self.people.values() if host == self.gateway else ():
            person.is_lost = True

    def check(self):
        self.check_people()
        for host in HOSTS:
            self.check_servers(host)

    def check_people(self):
        gateways = {host: f"http://127.0.0.1:{port}" for host, port in self.gateway_ports.items()}
        for key in self.dead:
            self.counts["dead keys tried"] += 1
            assert not any(opens(f"{each}/v1/models", key) for each in gateways.values()), f"the dead key {key} works"
        stored = registry_store.read(Rig(str(self.root(self.gateway)), "")).people.live()
        for name, person in self.people.items():
            listed = http("GET", f"{gateways[self.gateway]}/v1/models", person.key)
            if person.is_lost and not listed.ok:
                continue
            self.counts["live keys tried"] += 1
            assert listed.ok, f"the live key of {name} is refused"
            allowed = {self.name(host) for host in HOSTS if person.host in (None, host)}
            assert {each["id"] for each in listed.json()["data"]} == allowed, f"{name} may use other models"
            assert stored[name].limits.requests == person.requests, f"{name} has another number of requests"
            page = functools.partial(http, "GET", f"{gateways[self.gateway]}/ui/api/timeline", person.key)
            status = eventually(lambda: (found := page().status_code) in (200, 403) and found)  # noqa: B023
            assert (status == 200) == person.admin, f"{name} has other rights on the page"
        user = next((each for each in self.people.values() if not (each.is_lost or each.host)), None)
        for host in HOSTS if user else ():
            body = {"model": self.name(host), "content": "Hello"}
            reply = http("POST", f"{gateways[self.gateway]}/tokenize", user.key, json=body)
            assert reply.ok, f"the gateway does not get in on {host}: {reply.text}"

    def check_servers(self, host):
        properties = f"{url(self.entry(host))}/props"
        for key in (*self.api_keys[host], self.entry(host)["env"]["LLAMA_API_KEY"]):
            self.counts["live keys tried"] += 1
            assert opens(properties, key), f"the live key {key} is refused on {host}"
        for key in ("", *self.dead_api_keys[host]):
            self.counts["dead keys tried"] += 1
            assert not opens(properties, key), f"the dead key '{key}' opens {host}"
        for former in set(self.folder.glob(f"{host}-root-*")) - {self.root(host)}:
            left = [path for path in former.rglob("*") if path.is_file() and path.name != MARKER]
            assert not left, f"files are left in a former root: {left}"


def opens(address, key):
    try:
        return http("GET", address, key).ok
    except requests.ConnectionError:
        return False


def _limit(lab, chance, person):
    """Returns the flags for some new limits, and notes them."""
    flags = []
    for limit in chance.sample(("host", "requests", "admin"), chance.randint(1, 2)):
        value = chance.choice({"host": (None, *HOSTS), "requests": (0, 1, 3), "admin": (False, True)}[limit])
        setattr(person, limit, value)
        if limit == "host":
            flags.append(f"--models {lab.name(value) if value else 'all'}")
        else:
            flags.append(
                f"--requests {value or 'any'}" if limit == "requests" else "--admin" if value else "--no-admin"
            )
    return " ".join(flags)


def _someone(lab, chance, lost_too=True):
    names = [name for name, person in lab.people.items() if lost_too or not person.is_lost]
    return chance.choice(names) if names else None


@step("key changes", 10)
def add_or_replace_a_persons_key(lab, chance):
    name = chance.choice(("ann", "bob", "cy", "di"))
    if known := lab.people.get(name):
        lab.dead.append(known.key)
        known.key, known.is_lost = lab.run(f"key replace {name}", lab.gateway).strip(), False
    else:
        person = lab.people[name] = Person("")
        person.key = lab.run(f"key add {name} {_limit(lab, chance, person)}", lab.gateway).strip()


@step("key changes", 10)
def limit_a_key(lab, chance):
    if not (name := _someone(lab, chance, lost_too=False)):
        return add_or_replace_a_persons_key(lab, chance)
    return lab.run(f"key limit {name} {_limit(lab, chance, lab.people[name])}", lab.gateway, chance)


@step("key changes", 5)
def revoke_a_key(lab, chance):
    if not (name := _someone(lab, chance)):
        return add_or_replace_a_persons_key(lab, chance)
    lab.dead.append(lab.people.pop(name).key)
    was_cut_off = lab.counts["tasks cut off"]
    done = lab.run(f"key revoke {name}", lab.gateway, chance, status=None)  # a second run may find it gone
    assert done is None or lab.counts["tasks cut off"] > was_cut_off, f"the key of {name} cannot be revoked"
    return None


@step("key changes", 5)
def replace_an_api_key(lab, chance):
    host = chance.choice(HOSTS)
    file, way = lab.root(host) / "api-key", chance.choice(("task", "task", "edit", "delete"))
    if way == "task":
        lab.run("key replace --direct", host, chance)
    else:
        file.unlink() if way == "delete" else files.write_atomic(file, f"typed-{chance.random()}\n")
        lab.deploy(host, chance)
    lab.replaced_api_keys(host)


@step("key changes", 3)
def add_or_remove_one_api_key(lab, chance):
    keys = lab.api_keys[host := chance.choice(HOSTS)]
    if len(keys) == 1:
        keys.add(key := f"added-{chance.random()}")
        lab.run("key add --direct --stdin", host, stdin=key)
    else:
        keys.remove(key := chance.choice(sorted(keys)))
        lab.dead_api_keys[host].add(key)
        files.write_atomic(lab.root(host) / "api-key", "".join(f"{each}\n" for each in keys))
    lab.deploy(host, chance)


@step("key changes", 2)
def change_a_services_own_key(lab, chance):
    env = lab.entry(host := chance.choice(HOSTS))["env"]
    lab.dead_api_keys[host].add(env["LLAMA_API_KEY"])
    env["LLAMA_API_KEY"] = f"own-{chance.random()}"
    lab.deploy(host, chance)


@step("rollbacks", 4)
def roll_back(lab, chance):
    lab.run(f"rollback --service {lab.name(host := chance.choice(HOSTS))}", host, status=None)  # it may have no past


@step("renames", 2)
def rename_a_service(lab, chance):
    host = chance.choice(HOSTS)
    lab.project.hosts[host]["rig_services"] = {f"{host}-{chance.randrange(10**6)}": lab.entry(host)}
    lab.deploy(host, chance)


@step("moves of a root", 3)
def move_a_root(lab, chance):
    host = chance.choice(HOSTS)
    others = [lab.folder / f"{host}-root-{number}" for number in range(3)]
    lab.project.hosts[host]["rig_root"] = chance.choice([root for root in others if root != lab.root(host)])
    lab.deploy(host, chance)


@step("moves of the gateway", 3)
def move_the_gateway(lab, chance):
    del lab.project.hosts[lab.gateway]["rig_gateway"]
    lab.gateway = next(host for host in HOSTS if host != lab.gateway)
    lab.project.hosts[lab.gateway]["rig_gateway"] = {"port": lab.gateway_ports[lab.gateway]}
    for host in chance.choice((["all"], ["a", "b"], ["b", "a"])):
        lab.deploy(host, chance)


@step("wipes", 3)
def wipe_a_host(lab, chance):
    lab.wipe(host := chance.choice(HOSTS))
    if lab.backups and chance.random() < 0.4:
        restore(lab, chance, host)
    lab.deploy("all", chance)


@step("backups", 6)
def back_up(lab, chance):
    file = lab.folder / f"{chance.randrange(5)}.backup"
    lab.run(f"backup {file}", chance=chance)
    for host in HOSTS:
        lab.backups[file][host] |= lab.api_keys[host]
    lab.backups[file][lab.gateway] |= {person.key for person in lab.people.values() if not person.is_lost}


@step("restores", 8)
def restore(lab, chance, host=None):
    if not lab.backups:
        return back_up(lab, chance)
    file = chance.choice(sorted(lab.backups))
    host, source = (host, host) if host else (chance.choice(HOSTS), chance.choice(HOSTS))
    lab.run(f"restore {file} {f'--from {source}' if source != host else ''}", host, chance)
    saved = lab.backups[file][source]
    if source == host:
        back = (saved & lab.lost_api_keys[host]) - lab.doubtful[host]
    else:  # another host's keys come unless this one has replaced its own since
        back = (saved - lab.dead_api_keys[source] - lab.dead_api_keys[host]) & lab.key_file(host)
        lab.borrowed[host] |= back - lab.api_keys[host]
        # It may now have heard that one of them was replaced where it came from, so that need not work any more.
        ended = (lab.borrowed[host] & lab.dead_api_keys[source]) - lab.key_file(host)
        lab.api_keys[host] -= ended
        lab.doubtful[host] |= ended
    back |= lab.doubtful[host] & lab.lost_api_keys[host] & saved & lab.key_file(host)
    lab.api_keys[host] |= back
    lab.lost_api_keys[host] -= back
    assert lab.key_file(host) <= lab.api_keys[host], "the restore has brought an API key that it should not"
    for person in lab.people.values():
        person.is_lost &= not (host == lab.gateway and person.key in saved)
    return None


@step("takeovers", 2)
def take_over(lab, chance):
    """The owner runs a server by hand in the place of theirs, with a key of its own, and then changes their mind."""
    host, key = chance.choice(HOSTS), f"foreign-{chance.random()}"
    name, entry = lab.name(host), lab.entry(host)
    lab.run(f"destroy --yes --service {name}", host)
    flags = ["-m", parts.model(), "-c", 512, "-t", 1, "--port", entry["port"], "--api-key", key]
    with parts.running(parts.server(), *flags, start_new_session=True) as server:
        eventually(lambda: opens(f"{url(entry)}/props", key))
        lab.run(f"deploy --force --replace {server.pid}", host)
    lab.api_keys[host].add(key)
