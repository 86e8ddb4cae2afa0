"""A running server, as a role."""

import pytest

from harness import forks
from harness.situations import facts
from llamarig.agent.runtimes.foreign import checkouts
from llamarig.config.catalogue import Catalogue
from llamarig.importer import running
from llamarig.importer.records import Imported
from llamarig.protocol.cards import Gpu, Holder, Nvidia
from llamarig.protocol.foreign import ForeignLaunch, ForeignServer

MIXED = Nvidia([Gpu(0, "RTX 3090", 86), Gpu(1, "RTX 5090", 120)], uuids={"GPU-a": 0, "GPU-b": 1})


def imported(words, host=None, program="llama-server", **more):
    """Its role, if it has one, and all that is said."""
    server = ForeignServer(program, bind="0.0.0.0", port=8080, pids=[7], user="me")
    old = ForeignLaunch(server, argv=["/opt/bin/llama-server", *words.split()], folder="/srv", **more)
    found = Imported()
    name = running.add(found, old, host or facts(), Catalogue(None).engines)
    return found.roles.get(name), " ".join(found.warnings)


def test_its_key_and_its_address_are_in_no_role_and_no_warning():
    role, said = imported("-m a.gguf --api_key sesame --host 10.0.0.5", env={"LLAMA_API_KEY": "sesame"})
    assert (role, said) == ({"engine": {"path": "/opt/bin/llama-server"}, "model": "/srv/a.gguf", "port": 8080}, "")


def test_the_single_binarys_subcommand_is_no_argument():
    role, said = imported("serve -m /a.gguf", program="llama serve")
    assert (role["model"], "args" in role, said) == ("/a.gguf", False, "")


@pytest.mark.parametrize(
    ("words", "file", "model", "said"),
    [
        ("-hf a/b:Q4_0", "/cache/b.gguf", "/cache/b.gguf", "To follow the Hub instead: `model: a/b:Q4_0`"),
        ("-hf a/b:Q4_0", "", "a/b:Q4_0", "means its newest revision"),
        ("-hf a/b:Q4_0 --spec-type draft-mtp", "/cache/b.gguf", "a/b:Q4_0", "means its newest revision"),
    ],
)
def test_a_model_from_the_hub_stays_the_file_that_it_is_unless_more_came_with_it(words, file, model, said):
    role, warnings = imported(words, model_file=file)
    assert role["model"] == model and said in warnings


@pytest.mark.parametrize(
    ("env", "cards", "gpus", "doubts"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["GPU-b"], [1], False),  # the fastest
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["GPU-a"], [0], False),
        ({}, ["GPU-a", "GPU-b"], None, True),
    ],
)
def test_it_stays_on_its_card_though_cuda_numbers_them_otherwise(env, cards, gpus, doubts):
    host = facts(nvidia=MIXED, holders=[Holder(7, card, 9000) for card in cards])
    role, said = imported("-m /a.gguf", host, env=env)
    assert (role.get("gpus"), "numbers the cards by speed" in said) == (gpus, doubts)


@pytest.mark.parametrize(
    ("words", "more", "said"),
    [
        ("--models-preset /models.ini", {}, "It is a router"),
        ("", {"env": {"LLAMA_ARG_MODELS_DIR": "/models"}}, "It is a router"),
        ("serve", {"program": "llama serve"}, "It is a router for the models in its cache"),
        ("-config /swap.yaml", {"program": "llama-swap"}, "import its configuration file"),
        ("-m /models/a.gguf", {"is_contained": True}, "Its container cannot be read"),
    ],
)
def test_what_is_left_out_says_what_to_import_instead(words, more, said):
    role, warnings = imported(words, **more)
    assert role is None and said in warnings


def test_a_server_that_differs_from_another_only_in_its_address_is_no_router():
    found, names = Imported(), []
    for pid, bind in enumerate(["10.0.0.5", "10.0.0.6"], start=7):
        server = ForeignServer("llama-server", bind=bind, port=9000, pids=[pid], user="me")
        old = ForeignLaunch(server, argv=["/opt/bin/llama-server", "-m", "/a.gguf", "--port", "9000", "--host", bind])
        names.append(running.add(found, old, facts(), Catalogue(None).engines))
    assert (names, list(found.roles)) == (["a", ""], ["a"])
    assert found.warnings == [f"{server} is left out. Its role would be the same as a."]


def test_the_commit_is_the_one_that_the_server_names_and_not_what_was_pulled_since(tmp_path):
    fork = forks.Fork(tmp_path / "fork", "/bin/true")
    binary = str(fork.folder / "build/bin/llama-server")
    assert checkouts.checkout_of(binary, "") is None  # it has no remote
    fork.git("remote", "add", "origin", "git@example.com:me/fork.git")
    pulled = fork.commit("Pulled since")
    named, unknown = (checkouts.checkout_of(binary, commit) for commit in (fork.first[:7], "0123abc"))
    assert (named.url, named.commit, named.is_built_from) == ("git@example.com:me/fork.git", fork.first, True)
    assert (unknown.commit, unknown.is_built_from) == (pulled, False)

    (fork.folder / "CMakeLists.txt").unlink()  # as in a home folder that is kept in git
    assert checkouts.checkout_of(binary, "") is None
