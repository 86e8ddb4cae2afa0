"""Which of a host's logins goes with an image."""

import json

import pytest

from llamarig.agent.system import docker_logins

ME = {"auth": "bWU6YTpi"}
LOGIN = {"username": "me", "password": "a:b"}
HELPER = """#!/bin/sh
[ "$(cat)" = ghcr.io ] && echo '{"Username": "me", "Secret": "a:b"}'
"""


@pytest.mark.parametrize(
    ("image", "settings", "expected"),
    [
        ("ghcr.io/o/i:1", {"auths": {"https://ghcr.io": ME}}, LOGIN),
        ("ghcr.io/o/i:1", {"auths": {docker_logins.HUB: ME}}, {}),
        ("vllm/vllm-openai:v0.1", {"auths": {docker_logins.HUB: ME}}, LOGIN),
        ("docker.io/o/i", {"auths": {docker_logins.HUB: ME}}, LOGIN),
        ("nas:5000/i", {"auths": {"nas:5000": {"identitytoken": "t"}}}, {"identitytoken": "t"}),
        ("ghcr.io/o/i", {"credsStore": "mine"}, LOGIN),
        ("quay.io/o/i", {"credsStore": "mine"}, {}),
        ("ghcr.io/o/i", {"credsStore": "desktop", "auths": {"ghcr.io": {}}}, {}),
        ("ghcr.io/o/i", {"credsStore": "desktop", "credHelpers": {"ghcr.io": "mine"}}, LOGIN),
    ],
)
def test_it_is_found_as_docker_would_find_it(tmp_path, monkeypatch, image, settings, expected):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "docker-credential-mine").write_text(HELPER)
    (tmp_path / "docker-credential-mine").chmod(0o755)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert docker_logins.login_for(image) == expected
