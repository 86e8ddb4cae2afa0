"""`status` on ten hosts beside one, and planning for fifty."""

from common import entry, lab, say, side_by_side
from harness import parts

with lab(10) as (project, hosts, _):
    for name in project.hosts:
        project.services(name)["chat"] = entry(8080, gate={"kind": "health"})
    project.run("deploy --host all")
    seconds = side_by_side(
        {hosts: lambda hosts=hosts: project.run(f"status --host {hosts}") for hosts in ("h0", "all")}, 7
    )
    say("status on 1 host, s", seconds["h0"])
    say("status on 10 hosts, times as long", seconds["all"] / seconds["h0"])
    for host in hosts:
        host.cut_power()

    services = {f"s{at}": entry(20000 + at, engine="llama.cpp", model=parts.model()) for at in range(10)}
    for count in (10, 25, 50):
        local = {"ansible_connection": "local", "rig_runtime": "process", "rig_services": services}
        project.hosts = {f"h{at}": local | {"rig_root": project.root / f"rig{at}"} for at in range(count)}
        project.save()
        project.hosts = {}
        took = side_by_side({"plan": lambda: project.run("plan --offline --json")}, 2)["plan"]
        say(f"plan for {count} hosts of 10 services, s per host", took / count)
