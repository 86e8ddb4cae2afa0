"""The page, in a real browser, on a real lab."""

import datetime
import os
import re
import signal

from playwright.sync_api import expect

from harness import parts
from harness.project import answers, http

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True}


def model(page, name):
    return page.locator("#model-list li", has=page.get_by_role("heading", name=re.compile(f"^{name}")))


def say(page, name, text):
    page.get_by_label("Model to chat with").select_option(name)
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_one_command_leads_to_a_page_that_shows_and_steers_the_lab(local, tiny, gpu, visit, tmp_path):
    local.env |= parts.offline_pip()
    (named := tmp_path / f"{MARKUP}-Q8_0.gguf").symlink_to(parts.model())
    local.services()["chat"] = tiny(model=named, args={"temp": 0}, backend="cpu")
    local.deploy()
    local.hosts, hosts = {}, local.hosts  # so that the inventory stays as `page` writes it
    link = local.run("page").out.splitlines()[-1]
    assert "rig_gateway" in (local.root / "inventory/hosts.yml").read_text()
    (key,) = local.report("key list")["keys"].values()
    assert 6 <= (datetime.date.fromisoformat(key["last_day"]) - datetime.date.today()).days <= 7

    page = visit(link)
    expect(page.locator("#request-list")).to_have_text("No request has come yet.")
    expect(page.locator("#usage-list")).to_contain_text("Nothing was used")
    expect(model(page, "chat")).to_contain_text(f"ready{MARKUP} Q8_0context512")
    expect(page.locator(".memory").first).to_contain_text(re.compile("RTX 3090.*of 24.0 GiB · 64 °C · 213 W.*chat 0.3"))
    assert "key=" not in page.url

    local.hosts = hosts
    hosts["local"]["rig_gateway"] = {"port": int(link.split(":")[2].partition("/")[0])}
    local.services()["lazy"] = tiny(load="on_demand", args={"temp": 0}, backend="cpu")
    local.deploy()
    expect(model(page, "lazy")).to_contain_text("on demand")
    say(page, "lazy", f"What is the capital of France? {MARKUP}")
    expect(page.locator("#chat-status")).to_contain_text("Loading lazy")
    expect(page.locator(".message.assistant")).to_contain_text(re.compile(r".+lazy · first token .* tokens/s", re.S))
    expect(page.locator("#request-list")).to_contain_text("lazy200")
    expect(page.locator(".plot span")).to_have_count(1)

    page.get_by_role("button", name="Unload lazy on local").press("Enter")
    expect(model(page, "lazy")).to_contain_text("on demand")
    expect(page.get_by_role("button", name="Load lazy on local", exact=True)).to_be_focused()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Unload chat on local").click()
    expect(model(page, "chat")).to_contain_text("stopped")
    page.get_by_role("button", name="Load chat on local", exact=True).click()
    expect(model(page, "chat")).to_contain_text("ready")

    os.kill(local.status("chat")["pid"], signal.SIGSEGV)
    incident = page.locator("#event-list li", has_text="killed by SIGSEGV")
    incident.get_by_text("Evidence").press("Enter")
    page.get_by_role("button", name="Pause local").click()
    expect(page.locator("#event-list")).to_contain_text(re.compile(r"Paused until 20.* by \w+-page on the page"))
    expect(incident.locator("pre")).to_be_visible()  # though the list has moved on
    say(page, "chat", "Hello")
    expect(page.locator("#chat-log")).to_contain_text("is paused until")
    page.get_by_role("button", name="Resume local").click()
    expect(model(page, "chat")).to_contain_text("ready")
    assert page.locator("main img").count() == 0

    page.get_by_label("Client").select_option("codex")
    page.get_by_role("button", name="Copy").click()
    page.get_by_label("Message").focus()
    page.keyboard.press("Control+V")
    assert f'base_url = "{link.partition("/ui/")[0]}/v1"' in page.get_by_label("Message").input_value()

    phone = visit(link, color_scheme="dark", **PHONE)
    expect(phone.locator("#request-list table")).to_be_visible()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360 and background(phone) != background(page)

    local.run("stop rig-gateway")
    expect(page.get_by_role("alert")).to_contain_text("The gateway cannot be reached. What you see is from")
    assert "The gateway is stopped" in local.run("page", 1).err
    local.run("start")
    expect(page.locator("#trouble")).to_be_hidden()
    local.run("page")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_guest_sees_only_its_own_and_a_stranger_nothing(local, tiny, front, visit):
    local.services().update(chat=tiny(), private=tiny(load="on_demand"))
    gateway, owners = front()
    guests = local.run("key add guest --models chat").out.strip()
    assert answers(gateway, owners, "chat") and answers(gateway, guests, "chat")

    def ask(route, key, **options):
        return http("POST" if options else "GET", f"{gateway}/ui/api/{route}", key, **options)

    routes, pause = ("lab", "requests", "usage", "connect"), {"host": "local", "action": "pause"}
    assert {ask(route, key).status_code for route in (*routes, "timeline") for key in ("", "wrong")} == {401}
    assert ask("timeline", guests).status_code == ask("orders", guests, json=pause).status_code == 403
    forged = {"x-rig-person": "laptop", "x-rig-reporter": "host"}
    seen = "".join(http("GET", f"{gateway}/ui/api/{route}", guests, headers=dict(forged)).text for route in routes)
    assert "guest" in seen and not re.search('laptop|private|"local"', seen)
    assert http("POST", f"{gateway}/rig/report", guests, json={}).status_code == 404

    page = visit(f"{gateway}/ui")
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("missing, wrong or revoked")
    page.keyboard.type(f" {guests} \n")
    expect(page.locator("#request-list tbody tr")).to_have_count(1)
    expect(page.get_by_role("heading", level=2)).to_have_text(["Models", "Chat", "Usage", "Recent requests", "Connect"])
    assert page.locator("[data-action]").count() == 0

    local.run("key limit guest --admin")
    expect(page.get_by_role("heading", name="Timeline")).to_be_visible()
    for wish in ({"host": "other"}, {"action": "load", "service": "rig-gateway"}, {"action": "x"}, {"duration": "1"}):
        assert ask("orders", guests, json=pause | wish).status_code == 400
    local.run("key limit guest --no-admin")
    assert ask("timeline", guests).status_code == 403 and local.report("key list")["keys"]["guest"]["requests"] == 1

    os.kill(local.watchdog(), signal.SIGKILL)
    say(page, "chat", "Hello")  # no request needs it
    expect(page.locator(".message.assistant")).to_contain_text("tokens/s")
