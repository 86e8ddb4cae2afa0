"""The page, usage and logs in a lab of two machines, under systemd and Compose."""

import json
import re

from playwright.sync_api import expect

from harness import images
from harness.project import answers


def test_a_second_host_is_shown_steered_and_missed(project, boot, network, remote_tiny, visit):
    a, b = boot(), boot()
    images.start_docker(b)
    images.push(b, 1)
    project.hosts["a"] = a.variables(rig_services={"near": remote_tiny(8080)})
    far = remote_tiny(8080, engine={"image": images.IMAGE}, args={"ubatch-size": 16})
    project.hosts["b"] = b.variables(rig_services={"far": far})
    project.run("deploy --host all")
    project.hosts = {}
    link = project.report("page --host a")["link"]
    gateway, _, key = link.partition("/ui/#key=")
    page = visit(link)
    expect(page.locator(".memory", has_text="far")).to_be_visible()
    assert answers(gateway, key, "far")
    expect(page.locator("#request-list")).to_contain_text(f"{network.address}b")

    logs = project.run("logs far --since 1h").out
    assert re.search(r"^20\S+ \S+  .*model loaded", logs, re.M) and not re.search(
        "slots are idle| 401$|nauthorized", logs, re.M
    )
    assert len(project.run("logs far --lines 3").out.splitlines()) == 3
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Unload far on b").click()
    expect(page.locator("#event-list")).to_contain_text("Stopped by")
    assert project.report("status --host b")["services"]["far"]["state"] == "stopped"

    b.set_link(up=False)
    page.get_by_role("button", name="Pause b").click()
    expect(page.locator("#host-actions")).to_contain_text("b did not answer")
    expect(page.locator("#host-list")).to_contain_text("It has said nothing since")
    b.set_link(up=True)
    a.reboot()
    expect(page.get_by_role("button", name="Pause b")).to_be_visible()  # the order was dropped
    expect(page.locator("#event-list")).to_contain_text("Stopped by")
    (person,) = json.loads(project.run("usage --json").out)["people"].values()
    assert person["models"]["far"]["requests"] == 1
    assert "has started again" in project.run("history --timeline").out
