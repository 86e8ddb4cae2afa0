"""Secrets stay out of units and plans."""

import dataclasses

import pytest

from harness import situations
from llamarig.common.errors import InputError
from llamarig.planning import differences
from llamarig.protocol import secrets
from llamarig.protocol.facts import ServiceFacts

SECRET = (
    "PGPASSWORD OPENAI_APIKEY API_KEYS HF_TOKEN GITHUBTOKEN AUTH_TOKENS MYSQL_PWD DB_PASS GH_PAT SENTRY_DSN apiKey"
    " SSHKEY CLIENTSECRET GPG_PASSPHRASE"
)
PLAIN = "GGML_CUDA_GRAPH_OPT MAX_TOKENS TOKENIZERS_PARALLELISM CUDA_FORWARD_COMPAT CACHE_BYPASS KEYBOARD PATH PWD"


@pytest.mark.parametrize("name", f"{SECRET} {PLAIN}".split())
def test_names(name):
    assert secrets.is_secret(name, "1") == (name in SECRET.split())


def test_values():
    assert secrets.is_secret("HTTPS_PROXY", "http://me:sesame@proxy:3128") and secrets.is_secret("X", "hf_" + "a" * 30)
    assert not secrets.is_secret("HTTPS_PROXY", "http://proxy:3128/a@b")


@pytest.mark.parametrize("engine", [{"path": "/bin/server"}, {"image": "lab/server"}])
def test_a_definition_holds_none_and_a_diff_hides_those_of_an_older_one(tmp_path, monkeypatch, engine):
    found = situations.situation(tmp_path, {"engine": engine, "env": {"PGPASSWORD": "sesame"}}, situations.facts())
    draft = situations.draft(found)
    assert "sesame" not in draft.spec.launch.definition and draft.spec.launch.secret_env == {"PGPASSWORD": "sesame"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(secrets, "is_secret", lambda *_: False)
        old = situations.draft(found).spec.launch.definition
    facts = dataclasses.replace(found.facts, services={"chat": ServiceFacts("healthy", definition=old)})
    diff = differences.definition_diff(draft, facts)
    assert "sesame" in old and "sesame" not in diff and "-[a line with a secret]" in diff


def test_a_value_that_was_kept_out_of_the_repository_is_one_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_MY_SHELL", "sesame")
    entry = {"engine": {"path": "/bin/server"}, "env": {"NOTE": "{{ lookup('env', 'FROM_MY_SHELL') }}"}}
    launch = situations.draft(situations.situation(tmp_path, entry, situations.facts())).spec.launch
    assert (launch.env, launch.secret_env) == ({}, {"NOTE": "sesame"}) and "sesame" not in launch.definition


@pytest.mark.parametrize(
    "entry",
    [
        "{engine: {image: vllm/vllm-openai}, command: serve --api-key sesame}",
        "{engine: {image: vllm/vllm-openai}, command: serve --hf_token=sesame}",
        "{engine: {image: vllm/vllm-openai}, command: [sh, -c, 'exec serve --password sesame']}",
        "{args: --judge-token sesame}",
        "{args: {judge: 'https://me:sesame@judge.lan'}}",
        "{gate: {command: [check, --api-key, sesame]}}",
    ],
)
def test_a_secret_on_a_command_line_is_refused_and_not_repeated(tmp_path, entry):
    with pytest.raises(InputError, match="holds a secret") as refusal:
        situations.situation(tmp_path, entry, situations.facts())
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        "--eos-token </s> --pad-token 0 --max-tokens 5",
        "--tokenizer a/b --ssl-key-file /k",
        '--api-key "$KEY"',
        "--token --port 1",
    ],
)
def test_what_only_looks_like_a_secret_on_a_command_line(line):
    assert secrets.in_arguments(line.split()) == secrets.in_arguments(["sh", "-c", f"serve {line}"]) == []
