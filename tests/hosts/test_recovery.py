"""Under systemd: faults, and activations that are cut off at each of their steps."""

import itertools
import json
import signal
from pathlib import Path

import pytest

from harness import faults, gpus, web
from harness.project import answers, eventually, finish
from llamarig.protocol.jobs import BISECT_TRIAL

SIGNALS = {"controller": "SIGCONT", "job": "SIGKILL", "host": "SIGSTOP"}  # for the job, at the chosen step
NEEDS_DISK = "[Unit]\nAssertPathIsMountPoint=/late\n"
# Acts on the host itself, since a step can be over before the controller has heard of it.
STRIKE = """
import json, os, pathlib, signal, sys, time
job, deadline = pathlib.Path(sys.argv[1]), time.time() + 60
while time.time() < deadline:
    try:
        if json.loads((job / "status.json").read_text())["phase"].startswith(sys.argv[2]):
            sys.exit(os.kill(int((job / "pid").read_text().split()[1]), getattr(signal, sys.argv[3])))
    except (OSError, ValueError):
        pass
    time.sleep(0.002)
sys.exit("that step never came")
"""


def replaced(project, pid):
    return eventually(
        lambda: (now := project.status("chat"))["state"] == "healthy" and now["pid"] != pid and now["pid"], 60
    )


@pytest.mark.xdist_group("oom")  # the kernel has one OOM counter for all tests
def test_faults_under_systemd_with_a_full_disk_and_a_late_driver(project, machine, remote_tiny):
    gpu = gpus.Gpus(machine.root / "usr/local/bin", 86)
    machine.sh("mkdir /small && mount -t tmpfs -o size=8m,uid=rig,mode=700 small /small")
    project.hosts["box"]["rig_root"] = "/small/rig"
    project.services()["chat"] = remote_tiny(8080)
    project.run("deploy --host box")
    pid = replaced(project, None)
    machine.sh("kill -KILL $(cut -d' ' -f2 /small/rig/run/watchdog.pid)")
    eventually(lambda: project.report("status", None)["watchdog"])
    machine.sh(f"kill -SEGV {pid}")
    pid = replaced(project, pid)
    eventually(lambda: [each["kind"] for each in project.incidents("chat")] == ["crash"])
    # systemd forgets the signal when it starts the next server, which a busy watchdog may not see in time.
    assert project.incidents("chat")[0]["what"] == "The server was killed by SIGSEGV."

    machine.sh("cat /dev/zero > /small/filler", check=False)
    machine.sh(f"timeout 60 python3 - hang {pid}", stdin=Path(faults.__file__).read_text())
    pid = replaced(project, pid)
    project.services()["chat"]["args"]["top-k"] = 3
    assert "is full" in project.run("deploy --host box", 1).err and project.status("chat")["pid"] == pid
    machine.sh("rm /small/filler")
    project.run("destroy --host box --yes")

    del project.hosts["box"]["rig_root"]
    project.run("deploy --host box")
    gpu.fail(gpus.NOT_LOADED)
    machine.reboot()
    eventually(lambda: project.status("chat")["state"] == "blocked")
    assert not machine.search("pgrep llama-server")
    gpu.fail("")
    replaced(project, None)


@pytest.mark.parametrize("victim", ["job", "controller", "host"])
def test_a_whole_generation_serves_whatever_is_killed_when(project, machine, remote_tiny, victim):
    project.services().update(one=remote_tiny(8080), two=remote_tiny(8081))
    project.run("deploy --host box")
    key = machine.api_key()
    serving = None  # its top-k
    job = f"{machine.rig_root}/jobs/activation"
    for top_k, step in enumerate(("stopping one", "loading one", "checking one", "loading two", "checking two"), 1):
        if victim != "job" and top_k % 2 == 0:
            continue
        for entry in project.services().values():
            entry["args"]["top-k"] = top_k
        machine.sh(f"rm -r {job}")
        deploy = project.start("deploy --host box")
        machine.sh(f"python3 - {job} '{step}' {SIGNALS[victim]}", stdin=STRIKE)
        deploy.kill()
        deploy.communicate()
        if victim == "host":
            machine.reboot()
        if victim == "controller":  # the job goes on without it
            serving = str(top_k)

        eventually(lambda: json.loads(machine.sh(f"cat {machine.rig_root}/state.json"))["trial"] is None, 90)
        eventually(lambda: all(answers(f"http://{machine.address}:{port}", key) for port in (8080, 8081)), 60)
        running = machine.search("pgrep --list-full llama-server")
        flags = [dict(itertools.pairwise(line.split())) for line in running]
        assert [each.get("--top-k") for each in flags] == [serving, serving], step


def test_a_bisection_goes_on_after_ctrl_c_and_a_power_cut_in_a_trial(project, machine, served_fork, remote_tiny):
    project.services()["chat"] = remote_tiny(8080, engine=served_fork.engine(), gate={"kind": "health"})
    project.deploy()
    commits = [served_fork.commit(f"Change {at}", *['LACKS "--ctx-size"'] * (at > 2)) for at in range(5)]
    bisect = project.start("rebuild --bisect")
    assert any("Bisecting 5 commits" in line for line in bisect.stdout)
    bisect.send_signal(signal.SIGINT)
    assert "goes on there" in finish(bisect).err

    job = f"{machine.rig_root}/jobs/{BISECT_TRIAL}"
    eventually(lambda: "(Change 2)" in machine.sh(f"cat {job}/job.json", check=False), 120, every=0.02)
    machine.sh(f"python3 - {job} 'loading chat' SIGSTOP", stdin=STRIKE)
    machine.reboot()
    replaced(project, None)
    assert served_fork.first[:10] in project.status("chat")["build"]

    said = project.run("rebuild --bisect").out
    assert f"fails the gate is {commits[3][:10]}" in said and "(Change 4) fails." not in said
    assert commits[2][:10] in project.status("chat")["build"]
    assert answers(f"http://{machine.address}:8080", machine.api_key())


def test_a_unit_whose_disk_came_late_starts_and_one_stopped_by_hand_is_announced(
    project, machine, remote_tiny, network
):
    machine.sh("mkdir /late")
    mount = "mount --bind /srv/parts /late"
    machine.sh(mount)
    project.services()["chat"] = entry = remote_tiny(8080)
    entry["model"] = entry["model"].replace("/srv/parts", "/late")
    with web.inbox(network.address) as (hook, received):
        project.hosts["box"]["rig_alerts"] = {"webhook": hook}
        project.deploy()
        unit = machine.sh("cd .config/systemd/user && ls llamarig-*-chat.service", "rig")
        # As RequiresMountsFor does: when what it needs fails, systemd gives the unit up, whatever Restart says.
        machine.sh(f"cd .config/systemd/user && mkdir {unit}.d && cat > {unit}.d/disk.conf", "rig", stdin=NEEDS_DISK)
        machine.reboot()
        eventually(lambda: received)
        project.run("status", 1)
        machine.sh(mount)
        replaced(project, None)

        eventually(lambda: any("has recovered" in body for _, body in received))
        machine.sh(f"systemctl --user stop {unit}", "rig")
        eventually(lambda: any("stopped outside llamarig" in body for _, body in received))
        assert "stopped outside llamarig" in project.run("status", 1).out
        project.run("start --host box")
        project.run("status")


def test_units_are_recognised_without_the_state_and_follow_rig_root(project, machine, remote_tiny):
    project.hosts["box"]["rig_gateway"] = {"port": 8000}
    project.services()["chat"] = remote_tiny(8080, env={"MY_TOKEN": "hunter2"})
    project.deploy()
    key, gateway = project.run("key add laptop").out.strip(), f"http://{machine.address}:8000"
    pid = project.status("chat")["pid"]
    machine.lose_state()
    assert "has no copy" in project.run("status", 1).err and project.status("chat")["pid"] == pid
    assert "hunter2" not in project.deploy().text and answers(gateway, key, "chat")

    project.hosts["box"]["rig_root"] = "~/elsewhere"
    project.deploy()
    assert answers(gateway, key, "chat") and "changed=0" in project.deploy().out
    assert not machine.search(f"grep -rl {machine.rig_root} .config/systemd/user", "rig")

    machine.lose_state("/home/rig/elsewhere")
    project.run("destroy --host box --yes")
    assert not machine.search("pgrep llama-server") and not machine.search("pgrep -f '[ ]gateway --host'")
    assert not machine.sh("find .config/systemd -name 'llamarig*'", "rig")
