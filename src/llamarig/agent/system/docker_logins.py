"""Reads this user's logins to image registries, as `docker login` has stored them."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from llamarig.common import files

HUB = "https://index.docker.io/v1/"
HELPER_SECONDS = 15


def login_for(image: str) -> dict[str, str]:
    """Returns the credentials for the image's registry, in the form that the daemon takes.

    The result is {} if there are none, or if their store is gone, as Docker Desktop's may be.
    """
    registry = _registry_of(image)
    folder = os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker"
    try:
        settings = json.loads(files.read(f"{folder}/config.json"))
        helper = settings.get("credHelpers", {}).get(registry) or settings.get("credsStore")
        return _from_helper(helper, registry) if helper else _from_file(settings.get("auths", {}), registry)
    except (OSError, ValueError, LookupError, subprocess.SubprocessError):
        return {}


def _registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_a_host = slash and (first == "localhost" or "." in first or ":" in first)
    return first if is_a_host and first not in ("docker.io", "index.docker.io") else HUB


def _from_helper(helper: str, registry: str) -> dict[str, str]:
    argv = [f"docker-credential-{helper}", "get"]
    result = subprocess.run(argv, input=registry, capture_output=True, text=True, check=True, timeout=HELPER_SECONDS)
    login = json.loads(result.stdout)
    if login["Username"] == "<token>":
        return {"identitytoken": login["Secret"]}
    return {"username": login["Username"], "password": login["Secret"]} if login["Secret"] else {}


def _from_file(logins: dict[str, Any], registry: str) -> dict[str, str]:
    by_host = {_host(url): login for url, login in logins.items()}
    login = by_host[_host(registry)]
    if token := login.get("identitytoken"):
        return {"identitytoken": token}
    user, _, password = base64.b64decode(login["auth"]).decode().partition(":")
    return {"username": user, "password": password}


def _host(url: str) -> str:
    return re.sub(r"^https?://", "", url).partition("/")[0]
