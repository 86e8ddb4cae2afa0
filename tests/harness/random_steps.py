"""What may happen to a watched lab, drawn from a seed. Each step tells the lab's model what it did."""

import contextlib
import filecmp
import os
import random
import signal
import subprocess
import time

from harness import faults, machines, parts
from harness.project import eventually, finish, http
from harness.watched_lab import COPIES, GATEWAY_PORT, OWN_MODEL, PLACES, PORTS, RIVALS, ROOT

STEPS = {}  # each with its kind and its weight
INTERRUPTED_SHARE = 0.25


def walk(lab, seed, count, steps=STEPS):
    """Checks every promise after every step. The seed fixes the steps, though not where an interruption lands."""
    seeds = random.Random(seed)
    for number in range(1, count + 1):
        chance = random.Random(seeds.random())
        (take,) = chance.choices(list(steps), [weight for _, weight in steps.values()])
        print(f"seed {seed}, step {number}: {take.__name__}")
        lab.counts[steps[take][0]] += 1
        take(lab, chance)
        lab.check()


def step(kind, weight, steps=STEPS):
    def register(function):
        steps[function] = kind, weight
        return function

    return register


def attempt(lab, chance, line, project=None, host="box"):
    """Runs a task, and sometimes cuts it off. Returns its output if it went through, or None."""
    child = (project or lab.project).start(f"{line} --host {host}")
    if chance.random() < INTERRUPTED_SHARE:
        seconds, cut = chance.uniform(0.3, 2.5), chance.choice((signal.SIGINT, signal.SIGKILL))
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
        lab.counts["tasks cut off"] += child.poll() is None
        child.send_signal(cut)
    result = finish(child)
    print(f"{line}: exit {result.status}\n{result.text}")
    return result.out if result.status == 0 else None


def kill(lab, pattern, how=signal.SIGKILL):
    for pid in lab.box.processes(pattern):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)


def has_its_copy(lab, path):
    """Damage to the last copy of a key is a loss that nothing could prevent."""
    return lab.read(path) == lab.read(COPIES[path]) != ""


@step("tasks", 14)
def deploy(lab, chance):
    lab.deploy_begins()
    if attempt(lab, chance, chance.choice(("deploy", "deploy", "deploy --force"))) is not None:
        lab.deploy_passed()


@step("tasks", 7)
def rollback(lab, chance):
    line = chance.choice(("rollback", "rollback --last", "rollback --service own"))
    if "--last" in line:  # it stops what the latest change started
        lab.may_be_stopped.update(PORTS)
    attempt(lab, chance, line)


@step("tasks", 3)
def stop(lab, chance):
    lab.may_be_stopped.add(name := chance.choice(list(PORTS)))
    attempt(lab, chance, f"stop --service {name}")


@step("tasks", 4)
def start(lab, chance):
    name, task = chance.choice(list(PORTS)), chance.choice(("start", "restart"))
    lab.must_be_paused &= task != "start"
    if attempt(lab, chance, f"{task} --service {name}") is not None:
        lab.may_be_stopped.discard(name)
        lab.may_be_paused = False


@step("tasks", 3)
def pause(lab, chance):
    """One that is cut off may have set its end all the same."""
    length = chance.choice(("", "--for 1h", "--for 3s"))
    lab.may_be_paused, lab.must_be_paused = True, lab.must_be_paused and length != "--for 3s"
    if attempt(lab, chance, f"pause {length}") is not None:
        lab.must_be_paused = length != "--for 3s"


@step("loads", 12)
def ask_for_a_model(lab, chance):
    for _ in range(chance.randint(1, 3)):
        lab.check_request(chance.choice(RIVALS))


@step("loads", 3)
def hang_up_on_a_load(lab, chance):
    url, body = f"{lab.url(GATEWAY_PORT)}/v1/completions", {"model": chance.choice(RIVALS), "prompt": "Once"}
    with contextlib.suppress(OSError):
        http("POST", url, lab.keys["laptop"], json=body, timeout=chance.uniform(0.05, 0.6))


@step("loads", 2)
def leave_it_idle(lab, chance):
    time.sleep(chance.uniform(4, 6))


@step("tasks", 7)
def prune_or_cancel(lab, chance):
    attempt(lab, chance, chance.choice(("prune --yes", "prune --yes", "cancel")))


@step("tasks", 2)
def destroy(lab, chance):
    lab.must_be_paused = False
    attempt(lab, chance, f"destroy --yes {chance.choice(('', '--models', '--service own'))}")


@step("tasks", 3)
def add_key(lab, chance):
    person = f"person-{chance.randrange(10**6)}"
    if key := attempt(lab, chance, f"key add {person}"):
        lab.keys[person] = key.strip()


@step("tasks", 3)
def revoke_key(lab, chance):
    """One that is cut off is run again, as its user would."""
    if person := next((each for each in lab.keys if each != "laptop"), None):
        key = lab.keys.pop(person)
        if attempt(lab, chance, f"key revoke {person}") is None:
            again = lab.project.run(f"key revoke {person}", None)
            if again.status and "has no key" not in again.err:
                return
        lab.revoked[person] = key


@step("tasks", 2)
def backup(lab, chance):
    lab.stopped_in_backup |= lab.may_be_stopped
    attempt(lab, chance, f"backup {lab.folder}/lab.backup")


@step("tasks", 2)
def restore(lab, chance):
    lab.may_be_stopped |= lab.stopped_in_backup
    attempt(lab, chance, f"restore {lab.folder}/lab.backup")


@step("tasks", 3)
def run_another_project(lab, chance):
    attempt(lab, chance, chance.choice(("deploy", "prune --yes", "destroy --yes --models")), lab.stranger)


@step("inventory edits", 5)
def edit_flags(lab, chance):
    args = lab.services[chance.choice(("fetched", "own", "lazy"))]["args"]
    args.update(chance.choice([{"top-k": chance.randrange(1, 50)}] * 3 + [{"rope-freq-base": 1}]))  # it talks nonsense


@step("inventory edits", 2)
def edit_model(lab, chance):
    lab.services["fetched"]["model"] = f"lab/{chance.choice('ab')}:Q8_0"


@step("inventory edits", 3)
def add_or_drop_service(lab, chance):
    if not lab.services.pop("extra", None):
        lab.add_service("extra", machines.inside(parts.model()))


@step("inventory edits", 3)
def edit_access(lab, chance):
    lab.host["rig_api_key"] = chance.random() < 0.7
    deploy(lab, chance)


@step("inventory edits", 3)
def deploy_with_a_misspelt_or_missing_key(lab, chance):
    value = lab.host.pop(key := chance.choice(("rig_services", "rig_gateway")))
    lab.host |= chance.choice(({}, {key[:-1]: value}))
    lab.deploy_begins()
    attempt(lab, chance, "deploy")
    lab.host.pop(key[:-1], None)
    lab.host[key] = value


@step("inventory edits", 2)
def plant_a_file(lab, chance):
    name = chance.choice(("mine.gguf", "mine.log", "mine.lock", "my-fork/build/llama-server"))
    lab.plant(f"{chance.choice(PLACES)}/{name}")


@step("faults", 5)
def crash_or_freeze_a_server(lab, chance):
    port, how = chance.choice(list(PORTS.values())), chance.choice((signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP))
    kill(lab, rf"^\S+llama-server .*--port {port}", how)


@step("faults", 2)
def kill_the_watchdog(lab, chance):
    kill(lab, "agent/current watchdog")


@step("faults", 3)
def kill_a_job(lab, chance):
    lab.services["fetched"]["args"]["top-k"] = chance.randrange(1, 50)
    lab.deploy_begins()
    child = lab.project.start("deploy --host box")
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(chance.uniform(1, 4))
    kill(lab, rf"{ROOT}/agent/\w+ job")
    finish(child)


@step("faults", 1)
def cut_the_power(lab, chance):
    lab.box.reboot()
    time.sleep(chance.uniform(0, 3))


@step("damage", 7)
def damage_a_record(lab, chance):
    path, harm = chance.choice(list(COPIES)), chance.choice((": >", "rm", "truncate -s 9", "echo '{}' >"))
    if path == "api-key":
        harm = chance.choice((": >", "echo >"))  # any text, and deleting it, would replace the key
    if has_its_copy(lab, path):
        lab.box.sh(f"{harm} {ROOT}/{path}", "rig", check=False)


@step("damage", 1)
def lose_the_state_and_its_copy(lab, chance):
    lab.must_be_paused = lab.knows_its_shares = False
    lab.box.sh(f"rm -f {ROOT}/state.json {ROOT}/{COPIES['state.json']}", "rig")


@step("damage", 2)
def delete_a_folder(lab, chance):
    name = chance.choice(("logs", "run", "jobs"))
    if name != "run" or all(has_its_copy(lab, path) for path in COPIES):
        lab.delete_folder(name)


@step("damage", 4)
def damage_a_model(lab, chance):
    harm = chance.choice((faults.damage, lambda model: os.truncate(model, 50 << 20)))
    if chance.random() < 0.4:
        harm(lab.root / OWN_MODEL)
    else:
        for model in lab.root.glob("models/lab/*/*/*Q8_0.gguf"):
            harm(model)
    lab.note(OWN_MODEL)  # a download may be a link to it


@step("damage", 1)
def put_conflict_markers_in_the_lock(lab, chance):
    lock = lab.project.root / "llamarig.lock"
    if not lab.good_lock:
        lab.good_lock = lock.read_text()
        lock.write_text(f"<<<<<<< HEAD\n{lab.good_lock}=======\n>>>>>>> theirs\n")


@step("repairs", 10)
def repair(lab, chance=None):
    """The user mends what is theirs. Whatever else has happened, `deploy` and `start` must then be enough."""
    if lab.good_lock:
        (lab.project.root / "llamarig.lock").write_text(lab.good_lock)
        lab.good_lock = ""
    if not filecmp.cmp(lab.root / OWN_MODEL, parts.model(), shallow=False):
        lab.put_own_model()
    for entry in lab.services.values():
        entry["args"].pop("rope-freq-base", None)
    lab.deploy_begins()
    for task in ("deploy", "start", "start"):  # the first may only end a pause
        print(lab.project.run(f"{task} --host box").text)
    lab.deploy_passed()
    lab.may_be_stopped.clear()
    lab.may_be_paused = lab.must_be_paused = False
    eventually(lambda: lab.project.run("status", None).status == 0, 60, every=1)
