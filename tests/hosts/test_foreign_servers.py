"""Servers that llamarig did not start are noticed, and named by what would start them again."""

from harness import hand_made
from harness.project import answers, eventually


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
