"""Models from a Hub that misbehaves."""

import os
import shutil

import pytest

from harness import faults, ggufs, parts, web
from harness.project import eventually
from llamarig.agent.jobs import partial

REPO = "lab/tiny-GGUF"


@pytest.fixture
def chat(local, hub, tiny):
    hub.publish(REPO, {"tiny-Q8_0.gguf": parts.model()})
    local.services()["chat"] = tiny() | {"model": f"{REPO}:Q8_0"}
    return local.services()["chat"]


def models(project):
    return sorted(path.name for path in (project.rig_root / "models").rglob("*") if path.is_file())


def arrived(project):
    """The bytes that the record of the download names."""
    records = project.rig_root.glob("models/**/.*.spans")
    return sum(partial.bytes_in(partial.recorded(each.with_name("tiny-Q8_0.gguf"))) for each in records)


def test_trouble_is_waited_out_in_plain_sight_and_costs_no_bytes(local, hub, chat):
    hub.faults = ["429 3", "stall", "portal", "cut"]
    said = local.run("deploy --host local").out
    assert "waiting 3 s, as the Hub answers 429; it tries for up to 15 min" in said
    assert hub.sent == parts.model().stat().st_size and models(local) == ["tiny-Q8_0.gguf"]


@pytest.mark.smoke
def test_a_killed_transfer_continues_each_of_its_ranges(local, hub, chat):
    hub.faults, local.env["HF_HUB_DOWNLOAD_TIMEOUT"] = ["stall"] * 8, "60"
    deploy = local.start("deploy --host local")
    eventually(lambda: arrived(local) == 8 * (6 << 20))  # a third of each
    faults.kill_job(local.rig_root, "download-*")
    assert "The job was killed" in deploy.communicate(timeout=60)[1]
    assert "continued tiny-Q8_0.gguf from 48 MiB" in local.deploy("--prepare").out
    assert hub.sent == parts.model().stat().st_size


def test_it_gives_up_when_its_time_is_over_and_keeps_what_it_has(local, hub, chat):
    hub.faults, local.env["LLAMARIG_HUB_PATIENCE"] = ["cut"] + ["503"] * 100, "1s"
    assert "keeps failing: the Hub answers 503, and nothing has come for" in local.deploy(status=1).err
    assert arrived(local) == hub.sent > 0


@pytest.mark.smoke
def test_a_corrupt_download_is_never_served(local, hub, chat):
    hub.faults = ["corrupt"] * 16
    assert "arrived corrupt twice" in local.run("deploy --host local", 1).err
    assert models(local) == []


def test_looking_a_model_up_outlasts_trouble_at_every_step(local, hub, chat):
    info, tree, access, header = ["429 3", ""], ["503", "", "garbage", "", ""], ["502", ""], ["portal", "reset"]
    hub.lookup_faults = [*info, *tree, *access, *header]
    said = local.run("plan").err
    assert "waiting 3 s, as the Hub answers 429; it tries for up to 15 min" in said and hub.lookup_faults == []


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("portal", "a web page came in place of the Hub's answer, as from a captive portal"),
        ("429 7200", "the Hub answers 429, and asks to be left alone for 2.0 h"),
        ("silence", "the Hub is silent"),
    ],
)
def test_a_lookup_that_keeps_failing_names_the_cause(local, hub, chat, fault, said):
    hub.lookup_faults, local.env["LLAMARIG_HUB_PATIENCE"] = [fault] * 20, "0.5s"
    assert said in local.run("plan", 1).err


def test_a_mirror_that_lists_only_branches_gives_the_files_of_one_commit(local, hub, chat):
    def moving_on(request):
        if "/tree/main" in request.path and not newer:  # so the list is of a later commit than the one just named
            newer.append(hub.publish(REPO, {"renamed-Q8_0.gguf": parts.model()}))
        hub(request)

    hub.lists_commits, newer = False, []
    with web.serving(moving_on) as local.env["HF_ENDPOINT"]:
        local.deploy("--prepare")
    assert [path.parts[-2:] for path in local.rig_root.glob("models/**/*.gguf")] == [(newer[0], "renamed-Q8_0.gguf")]


def test_free_disk_is_checked_first(local, hub, chat):
    hub.claimed_size = 1 << 50
    assert "not enough disk space" in local.run("deploy --host local --force", 1).err and hub.transfers() == []


def test_a_gated_repository_takes_the_users_token(local, hub, chat):
    hub.tokens[REPO] = "hf_right"
    assert "you have no token" in local.run("deploy --host local", 1).err
    local.env["HF_TOKEN"] = "hf_wrong"
    assert "your token has no access" in local.run("deploy --host local", 1).err


def test_a_revoked_token_is_not_needed_for_a_public_model_and_is_named_for_a_gated_one(local, hub, chat):
    hub.revoked = local.env["HF_TOKEN"] = "hf_revoked"
    hub.tokens[REPO] = "hf_right"
    error = local.run("plan", 1).err
    assert "refuses your token" in error and "Invalid credentials" in error and "hf_revoked" not in error
    hub.tokens.clear()
    local.deploy("--prepare")
    assert models(local) == ["tiny-Q8_0.gguf"]


def test_a_used_up_allowance_is_told_in_the_hubs_words_by_the_controller_and_by_the_host(local, hub, chat):
    message = "You have downloaded 2 TB in 30 days."
    hub.allowance = message
    assert f'402 for {REPO}. It says: "{message}"' in local.run("plan", 1).err

    def used_up_by_the_first_transfer(request):
        is_transfer = request.command == "GET" and "llamarig" not in request.headers["User-Agent"]
        hub.allowance = message * is_transfer
        hub(request)

    with web.serving(used_up_by_the_first_transfer) as local.env["HF_ENDPOINT"]:
        error = local.deploy(status=1).err
    assert f'402 for {REPO}/tiny-Q8_0.gguf. It says: "{message}"' in error and "licence" not in error


def test_one_refusal_by_the_hubs_storage_does_not_end_a_plan(local, hub, chat):
    def storage(request):
        web.reply(request, refusals.pop()) if refusals else hub(request)

    def redirecting(request):
        if request.command == "GET" and "/resolve/" in request.path:
            return web.reply(request, 302, Location=storage_url + request.path)
        return hub(request)

    refusals = [403]
    with web.serving(storage) as storage_url, web.serving(redirecting) as local.env["HF_ENDPOINT"]:
        assert local.report("fit")["services"]["chat"]["kv_mib"] == 11.25
    assert refusals == []


def test_names_that_do_not_resolve(local, chat):
    for model, said in {
        f"{REPO}:Q2_K": "It has: Q8_0",
        "lab/other:Q8_0": "no repository",
        f"{REPO}@v9:Q8_0": "no such revision",
    }.items():
        chat["model"] = model
        assert said in local.run("plan", 2).err


def test_offline_planning_asks_nobody(local, hub, chat):
    assert local.report("plan --offline")["services"]["chat"]["unresolved"] == [f"{REPO}:Q8_0"]
    assert hub.requests == [] and not local.rig_root.exists() and not (local.root / "llamarig.lock").exists()


def test_fit_reads_only_the_header_and_deploy_refuses_before_downloading(local, hub, chat):
    assert local.report("fit")["services"]["chat"]["kv_mib"] == 11.25
    hub.requests.clear()
    chat["args"]["ctx-size"] = 100_000_000
    assert "does not fit" in local.run("deploy --host local", 1).err
    assert not [path for method, path, _ in hub.requests if method == "GET" and "/resolve/" in path]


def test_a_split_model_in_a_subfolder_with_a_drafter(local, hub, chat, tmp_path):
    pieces = ggufs.split(parts.model(), tmp_path, "tiny-Q8_0")
    hub.publish(REPO, {f"Q8_0/{piece.name}": piece for piece in pieces} | {"mmproj-Q8_0.gguf": pieces[0]})
    hub.publish("lab/draft", {"draft.gguf": parts.model()})
    chat |= {
        "drafter": "lab/draft/draft.gguf",
        "args": chat["args"] | {"spec-type": "draft", "draft-max": 4, "threads-draft": 1},
    }
    assert "`no-mmproj: true`" in local.run("deploy --host local", 1).err  # that projector is none
    chat["args"]["no-mmproj"] = True
    local.run("deploy --host local")
    assert [name for name in models(local) if "mmproj" not in name] == ["draft.gguf", *(piece.name for piece in pieces)]
    assert local.report("history")["services"]["chat"]["generations"][0]["figures"]["draft_acceptance"] > 0.5

    chat["args"] |= {"spec-draft-p-min": 1.1}
    assert "drafted nothing" in local.run("deploy --host local", 1).err


@pytest.mark.parametrize("place", ["hf/hub/models--x--y/blobs", "mine", "llama-cache"])
def test_a_file_that_the_user_has_is_adopted_and_never_deleted(local, hub, chat, tmp_path, place):
    (tmp_path / place).mkdir(parents=True)
    own = shutil.copy(parts.model(), tmp_path / place / "any-name")
    local.hosts["local"]["rig_model_dirs"] = [tmp_path / "mine"]
    local.env["LLAMA_CACHE"] = str(tmp_path / "llama-cache")
    assert "adopted" in local.run("deploy --host local").out and hub.transfers() == []
    local.services().clear()
    local.run("deploy --host local")
    local.run("prune --host local --yes")
    assert models(local) == [] and own.stat().st_size == parts.model().stat().st_size


def test_another_architecture_is_refused_before_its_download(local, tiny):
    local.services()["chat"] = tiny() | {"model": "distilbert/distilgpt2"}
    assert "its architecture is GPT2LMHeadModel" in local.run("plan", 2).err


def test_a_model_that_was_cut_short_is_fetched_again_for_a_service_on_hold(local, tiny, hub):
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    local.services()["chat"] = entry = tiny(gate={"kind": "health"}) | {"model": "lab/tiny:Q8_0"}
    local.deploy()
    entry["args"]["top-k"] = 7
    local.deploy()
    local.run("rollback chat")
    os.truncate(next(local.rig_root.glob("models/**/*.gguf")), 50 << 20)
    assert "stays on its rolled-back version" in local.deploy().err and local.status("chat")["state"] == "healthy"
