"""Takes the README's picture of the page. Its cards are simulated, and the usage of earlier days is made up."""

import random
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from harness import browser, card, hollow, parts, past_usage
from harness.project import QUICK, WORDY, Project, answers, free_port, service
from llamarig.common import times


def on_cards(cards, folder, name, shape, args, **more):
    build = card.conda_build(12)
    (model := folder / name).symlink_to(hollow.model(shape))
    entry = {"engine": {"path": build.server}, "model": model, "env": cards.env(build), "gate": {"kind": "health"}}
    return entry | {"args": f"{args} -ngl 99 -fa on --no-warmup --no-direct-io --mmap", "health": QUICK} | more


def earlier_days():
    chance = random.Random(1)
    for day in range(1, 14):
        for _ in range(chance.randint(1, 8)):
            person, model = chance.choice(("laptop", "phone")), chance.choice(("coder", "coder", "writer", "smol"))
            yield day * times.DAY, person, model, "tower", chance.randint(500, 9000), chance.randint(20, 90)


def make_lab(project, folder):
    cards = card.Cards(folder / "cards", "5090", "3090")
    (smol := folder / "SmolLM2-135M-Instruct-Q8_0.gguf").symlink_to(parts.model())
    for name in ("tower", "mini"):
        project.hosts[name] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": folder / name}
    project.services("tower").update(
        coder=on_cards(cards, folder, "Qwen3-30B-A3B-Q4_K_M.gguf", hollow.qwen3(moe=True), "-c 65536 -np 2"),
        writer=on_cards(cards, folder, "Qwen3-32B-Q4_K_M.gguf", hollow.qwen3(), "-c 16384 -np 1"),
    )
    project.hosts["mini"]["rig_gateway"] = {"port": free_port()}
    project.services("mini")["smol"] = service(parts.server(), smol, args=WORDY | {"ctx-size": 4096, "temp": 0})
    project.run("deploy --host mini")
    project.env["PATH"] = f"{folder / 'cards'}:{project.env['PATH']}"  # mini's watchdog has started without them
    project.run("deploy --host tower")
    past_usage.write(folder / "mini", earlier_days())


def use(project, url):
    for person in ("laptop", "phone"):
        assert answers(url, project.run(f"key add {person}").out.strip(), "smol")
    project.run("restart writer")


with tempfile.TemporaryDirectory() as temporary, browser.chromium() as chromium:
    folder = Path(temporary)
    project = Project(folder / "project")
    project.env |= parts.offline_pip()
    project.env["LOGNAME"] = "owner"
    try:
        make_lab(project, folder)
        link = project.report("page")["link"]
        use(project, link.partition("/ui/")[0])
        page = browser.open_page(chromium, link, viewport={"width": 1280, "height": 1110}, color_scheme="dark")
        page.get_by_label("Model to chat with").select_option("smol")
        page.get_by_label("Message").fill("What is the capital of France?")
        page.keyboard.press("Enter")
        expect(page.locator("#chat-log")).to_contain_text("tokens/s")
        expect(page.locator(".bar")).to_have_count(4)
        page.wait_for_timeout(6000)  # until each section has that request
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=parts.REPO / "docs/page.png")
    finally:
        project.run("destroy --host all --yes")
