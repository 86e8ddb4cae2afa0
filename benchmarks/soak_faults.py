"""The faults of `soak`. Each strikes, lasts for as long as it does, and says what it was entitled to restart."""

import contextlib
import json
import os
import signal
import sys
import time
from dataclasses import dataclass, field

from harness import faults, machines, parts
from harness.project import finish
from llamarig.common import files
from llamarig.common.commands import wait_until
from soak_lab import ALWAYS, IN_A_CONTAINER, ON_DEMAND, PLAIN_PORT

REPLACED_WITHIN = 90
GATEWAY = ("h0", "rig-gateway")


@dataclass
class Strike:
    what: str
    may_restart: list = field(default_factory=list)  # by host and name
    may_fail: list = field(default_factory=list)  # the models whose requests it takes with it
    plain: str = ""  # the host whose plain unit had the same fault
    wrong: str = ""  # what has already been seen to go wrong


def _send(pid, how):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, how)


def _harm(lab, pid, how):
    if how == "a stopped main thread":
        lab.tracers.enter_context(parts.running(sys.executable, faults.__file__, "hang", pid))
    elif how == "garbage":
        faults.garble(pid)
    else:
        _send(pid, getattr(signal, how))


def _strike_a_server(lab, chance, how, on_demand=True):
    loaded = [place for place, port in ON_DEMAND.items() if on_demand and lab.server(place[0], port)]
    draw = chance.random()  # one draw, however many are loaded
    place = loaded[0] if loaded and draw < 0.2 else list(ALWAYS)[int(draw * 1000) % len(ALWAYS)]
    if place == IN_A_CONTAINER and how == "SIGSEGV":
        how = "SIGKILL"  # the kernel drops a SIGSEGV that is merely sent to a container's first process
    host, name = place
    port = (ALWAYS | ON_DEMAND)[place]
    strike = Strike(f"{how} for {name} on {host}", [place], [name], plain=host)
    _harm(lab, lab.server(host, PLAIN_PORT), how)
    if pid := lab.server(host, port):  # one on demand may just have been unloaded
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            _harm(lab, pid, how)
        if not wait_until(lambda: lab.server(host, port) != pid, REPLACED_WITHIN, every=0.2):
            strike.wrong = "it was not replaced"
            _send(pid, signal.SIGKILL)
    return strike


def crash(lab, chance):
    return _strike_a_server(lab, chance, chance.choice(("SIGKILL", "SIGSEGV", "SIGTERM")))


def hang(lab, chance):
    return _strike_a_server(lab, chance, chance.choice(("SIGSTOP", "a stopped main thread")))


def garbage(lab, chance):
    return _strike_a_server(lab, chance, "garbage", on_demand=False)


def gateway_dies(lab, chance):
    pid, how = lab.gateway_pid(), chance.choice(["SIGKILL", "SIGKILL", "SIGSTOP"])
    _send(pid, getattr(signal, how))
    strike = Strike(f"{how} for the gateway", [GATEWAY], ["chat", "small", "lazy", "lazier"])
    if not wait_until(lambda: lab.gateway_pid() != pid, 2 * REPLACED_WITHIN, every=0.2):
        strike.wrong = "it was not replaced"
        _send(pid, signal.SIGKILL)
    return strike


def _all_on(host):
    places = [place for place in (*ALWAYS, *ON_DEMAND, GATEWAY) if place[0] == host]
    return places, ["chat", "lazy", "lazier", *(["small"] if host == "h0" else [])]


def reboot(lab, chance):
    lab.hosts[lab.exposed].reboot()
    return Strike(f"a power cut on {lab.exposed}", *_all_on(lab.exposed), plain=lab.exposed)


def partition(lab, chance):
    host, seconds = chance.choice(list(lab.hosts)), chance.choice((1, 4, 4, 12, 35))
    lab.hosts[host].set_link(up=False)
    time.sleep(seconds)
    lab.hosts[host].set_link(up=True)
    return Strike(f"{host} is off the network for {seconds} s", may_fail=_all_on(host)[1], plain=host)


def full_disk(lab, chance):
    """Half of the time, a server crashes meanwhile, and must come back while the disk is still full."""
    host, crashes, seconds = chance.choice(list(lab.hosts)), chance.random() < 0.5, chance.uniform(2, 7)
    strike = Strike(f"the disk of {host} is full", plain=host)
    box = lab.hosts[host]
    box.sh(f"cat /dev/zero > {box.rig_root}/filler", "rig", check=False)
    time.sleep(seconds)
    if crashes:
        name = "chat" if host == "h1" or seconds < 4.5 else "small"
        strike = Strike(f"{strike.what}, and {name} crashes", [(host, name)], [name], plain=host)
        for port in (ALWAYS[host, name], PLAIN_PORT):
            _send(lab.server(host, port), signal.SIGKILL)
        if not wait_until(lambda: lab.answers(host, name), REPLACED_WITHIN, every=0.5):
            strike.wrong = "it did not come back while the disk was full"
    (lab.root(host) / "filler").unlink()
    return strike


def bad_update(lab, chance):
    """The plain unit gets it as its owner's script would: pull, compile if it does, and restart."""
    flaw = chance.choice(("GARBAGE", "#error", 'LACKS "--ctx-size"', "CRASHES_AT 2"))
    lab.fork.commit(f"Flawed {chance.random()}", flaw)
    strike = Strike(f"an update with {flaw}", [("h0", "chat")], plain="h0")
    pinned = lab.project.lock("h0")["chat"]["pins"]
    result = lab.project.run("rebuild --host h0 --service chat --force", None)
    if result.status != 1 or lab.project.lock("h0")["chat"]["pins"] != pinned:
        strike.wrong = f"it was not refused: {result.text}"
    box = lab.hosts["h0"]
    update = f"git clone -q {lab.fork.url} /tmp/fork && cc /tmp/fork/server.c -o /tmp/fork/llama-server"
    install = "ln -sf /tmp/fork/llama-server /usr/local/bin/ && systemctl restart plain"
    box.sh(f"rm -rf /tmp/fork; {update} && {install}", check=False)
    return strike


def _is_activating(lab, host):
    """A walk of its processes alone can miss the job, which changes parents as its session ends."""
    has_job = lab.hosts[host].processes(r"agent/\w+ job ")
    return has_job or json.loads(files.read(lab.root(host) / "state.json"))["trial"]


def controller_dies(lab, chance):
    host, name = place = chance.choice([*ALWAYS, *ON_DEMAND])
    lab.project.services(host)[name]["args"]["top-k"] = chance.randrange(5, 5000)
    seconds, how = chance.uniform(0.5, 5), chance.choice(("SIGKILL", "SIGINT", "SIGSTOP"))
    controller = lab.project.start(f"deploy --host {host} --service {name}")
    time.sleep(seconds)
    controller.send_signal(getattr(signal, how))
    time.sleep(2)
    controller.kill()
    finish(controller)
    strike = Strike(f"{how} for a deploy of {name} on {host}, after {seconds:.1f} s", [place])
    if not wait_until(lambda: not _is_activating(lab, host), REPLACED_WITHIN, every=0.2):
        strike.wrong = "its activation did not end"
    strike.wrong = strike.wrong or lab.wait_until_well(REPLACED_WITHIN)
    lab.project.run(f"deploy --host {host} --service {name}")  # or `rebuild` would leave it out, as not deployed
    return strike


def watchdog_dies(lab, chance):
    _send(lab.watchdog(lab.exposed).pid, getattr(signal, how := chance.choice(("SIGKILL", "SIGTERM"))))
    time.sleep(1)
    return Strike(f"{how} for the watchdog of {lab.exposed}")


def mend_plain_unit(lab, host):
    """As its owner would in the morning."""
    real = machines.inside(parts.server())
    lab.hosts[host].sh(f"ln -sf {real} /usr/local/bin/ && systemctl kill --signal KILL plain", check=False)
    assert wait_until(lambda: lab.plain_answers(host), 60, every=0.5)


WEIGHTS = {
    crash: 30,
    hang: 14,
    garbage: 8,
    gateway_dies: 6,
    reboot: 4,
    partition: 8,
    full_disk: 8,
    bad_update: 4,
    controller_dies: 8,
    watchdog_dies: 10,
}
