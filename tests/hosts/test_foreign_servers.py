"""Servers that llamarig did not start are noticed, and named by what would start them again."""

import base64
import json

from harness import hand_made, parts
from harness.project import answers, eventually

# The test's builds are older than the single binary. Whatever its command, this one listens, as `llama cli` may too.
LLAMA = r"""
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (!strcmp(argv[argc - 1], "--help")) {
        return strcmp(argv[1], "serve") || printf("--port PORT    port to listen (default: 9931)\n") < 0;
    }
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(strcmp(argv[1], "cli") ? 9931 : 8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1, client;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 9)) return 1;
    while ((client = accept(listener, 0, 0)) >= 0) close(client);
}
"""


def test_a_unit_that_has_our_port_is_named_before_a_deploy_and_after_a_boot(project, machine, remote_tiny):
    hand_made.unit(machine)
    url = hand_made.serving(machine)
    noticed = project.run("doctor").out
    assert "of the unit llm.service serves on port 8080" in noticed and "import --host box --running" in noticed

    project.services()["chat"] = remote_tiny(8080)
    assert "deploy --replace llm.service" in project.deploy(status=1).err

    machine.sh("systemctl stop llm")
    assert "the next boot starts it on port 8080" in project.deploy().err
    machine.sh("mkdir -p /etc/systemd/system/user@.service.d")  # so that the old one wins for certain
    machine.sh("cat > /etc/systemd/system/user@.service.d/late.conf", stdin="[Service]\nExecStartPre=/bin/sleep 2\n")
    machine.reboot()
    hand_made.serving(machine)
    incident = eventually(lambda: [each for each in project.incidents("chat") if "llm.service" in each["what"]])[0]
    assert "deploy --replace llm.service" in incident["remedy"]
    status = project.report("status", 1)["services"]["chat"]
    assert status["state"] == "blocked" and "of the unit llm.service" in status["reason"]

    machine.sh("systemctl disable --now llm")
    eventually(lambda: project.status("chat")["state"] == "healthy")
    assert answers(url, machine.api_key()) and "llm.service" not in project.run("doctor").out


def test_llama_serve_is_found_on_its_own_default_port_whether_it_runs_or_not(project, machine, tmp_path):
    parts.run("cc", "-static", "-x", "c", "-", "-o", tmp_path / "llama", input=LLAMA)
    binary = base64.b64encode((tmp_path / "llama").read_bytes()).decode()
    machine.sh("base64 -d > /opt/llama && chmod 755 /opt/llama", stdin=binary)
    hand_made.unit(machine, server="/opt/llama serve", flags="")
    hand_made.unit(machine, "chat", server="/opt/llama cli", flags="")  # as root too, and on 8080
    noticed = project.run("doctor").out
    assert "llama serve (PID" in noticed and "llm.service serves on port 9931" in noticed
    assert "chat.service" not in noticed
    (role,) = json.loads(project.run("import --host box --running --json").out)["roles"].values()
    assert (role["engine"], role["port"], "args" in role) == ({"path": "/opt/llama"}, 9931, False)

    machine.sh("systemctl stop llm")
    assert "the next boot starts it on port 9931" in project.run("doctor").out
    machine.sh("chown plain /opt/llama")  # now only root can run it without lending it rights
    assert "the next boot starts it." in project.run("doctor").out
    project.hosts["box"] = machine.variables("root")
    assert "the next boot starts it on port 9931" in project.run("doctor").out
