"""The Hugging Face Hub: what a repository holds, and the first bytes of its files."""

import contextlib
import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read at import

import httpx2
import huggingface_hub
from huggingface_hub import HfApi, RepoFile, constants, errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]  # its __all__ is computed

from llamarig.common import gguf, hub_client, times
from llamarig.common.errors import InputError, NoSuchRepository, RigError
from llamarig.common.retry import Backoff, TransientError
from llamarig.config.models import ModelRef
from llamarig.planning import modelfiles
from llamarig.protocol import convertible
from llamarig.protocol.jobs import HubAccess
from llamarig.protocol.pins import ModelPin, PinnedFile

TOKEN = "set HF_TOKEN or run `hf auth login`"
BRIEF_SECONDS = 3
RETRY_SECONDS = 30  # unless the Hub asks us to wait: someone is at the terminal, and may simply be offline

T = TypeVar("T")
Show = Callable[[str], None]  # tells the user of a wait


def access() -> HubAccess:
    """Returns the controller's settings for the Hub. Where it has no endpoint or token, the host uses its own."""
    return HubAccess(
        endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/"),
        token=huggingface_hub.get_token() or "",
        stall_seconds=_stall_seconds(),
        retry_seconds=_max_retry_seconds(),
    )


def resolve(ref: ModelRef, part: str, show: Show) -> ModelPin:
    revision, listing = _with_retries(ref.repo, show, lambda: _listing(ref.repo, ref.revision))
    files, convert_to = modelfiles.select(ref, part, listing)
    companions = modelfiles.companions(files[0].path, listing) if part == "model" else None
    pin = ModelPin(str(ref), ref.repo, revision, files, convert_to, companions)
    # A gated repository lists its files to anyone.
    _with_retries(ref.repo, show, lambda: huggingface_hub.get_hf_file_metadata(_url(pin, files[0].path)))
    if convert_to:
        convertible.check(_config(pin, show), ref.repo)
    return pin


def all_quants(repository: ModelRef, show: Show) -> list[ModelRef]:
    _, listing = _with_retries(repository.repo, show, lambda: _listing(repository.repo, repository.revision))
    return modelfiles.all_quants(repository, listing)


def with_companions(pin: ModelPin, show: Show) -> ModelPin:
    """Returns the pin with the projectors and drafters beside its model, for a pin that does not list them yet."""
    _, listing = _with_retries(pin.repo, show, lambda: _listing(pin.repo, pin.revision))
    return dataclasses.replace(pin, companions=modelfiles.companions(pin.files[0].path, listing))


def relocated(pin: ModelPin, revision: str, show: Show) -> ModelPin:
    """Moves a pin whose revision the Hub has dropped to the same bytes in `revision`, whatever they are called now."""
    if not _is_gone(pin):
        return pin
    commit, listing = _with_retries(pin.repo, show, lambda: _listing(pin.repo, revision))
    by_content = {dataclasses.replace(file, path=""): file for file in listing}

    def same_content(files: list[PinnedFile]) -> list[PinnedFile]:
        matches = [file if file in listing else by_content.get(dataclasses.replace(file, path="")) for file in files]
        return [file for file in matches if file] if all(matches) else []

    if not (files := same_content(pin.files)):
        return pin
    companions = None
    if pin.companions is not None:
        companions = {kind: same_content(group) for kind, group in pin.companions.items()}
        if not all(companions.values()):
            return pin
    return dataclasses.replace(pin, revision=commit, files=files, companions=companions)


def _is_gone(pin: ModelPin) -> bool:
    """Returns whether the Hub has dropped the pin. Asks once and briefly, since the host may have the bytes anyway."""
    url = _url(pin, pin.files[0].path)
    with contextlib.suppress(RigError, TransientError), hub_client.translate_network_errors():
        return hub_client.session().head(url, headers=_headers(), timeout=BRIEF_SECONDS).status_code == 404
    return False


def _headers() -> dict[str, str]:
    return build_hf_headers(library_name="llamarig")


def header(pin: ModelPin, show: Show) -> gguf.Header:
    if pin.convert_to:
        return modelfiles.converted_header(_config(pin, show), pin.convert_to)

    def read(path: str, offset: int, length: int) -> bytes:
        return _with_retries(pin.repo, show, lambda: _read(pin, path, offset, length))

    parts = [gguf.read(functools.partial(read, file.path), file.size, f"{pin.repo}/{file.path}") for file in pin.files]
    return gguf.join(parts)


def _stall_seconds() -> float:
    return float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or HubAccess.stall_seconds)


def _max_retry_seconds() -> float:
    try:
        return times.parse_duration(os.environ.get("LLAMARIG_HUB_PATIENCE") or None) or HubAccess.retry_seconds
    except InputError as error:
        raise InputError(f"LLAMARIG_HUB_PATIENCE: {error.cause}", error.remedy) from None


@functools.cache
def _listing(repo: str, revision: str) -> tuple[str, list[PinnedFile]]:
    try:
        commit = _commit_of(repo, revision)
        entries = _files_at(repo, commit, revision)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise TransientError("what came is no answer of the Hub's") from None
    for name in (commit, *(entry.path for entry in entries)):
        if {"", ".."} & set(name.split("/")):  # it would lead out of the model's folder
            raise RigError(f"The Hub names a file or revision {name!r} in {repo}.", "Check HF_ENDPOINT.")
    return commit, [_pinned(entry) for entry in entries]


def _commit_of(repo: str, revision: str) -> str:
    return HfApi().model_info(repo, revision=revision or None).sha or ""


def _files_at(repo: str, commit: str, revision: str) -> list[RepoFile]:
    """Lists a commit's files. Some mirrors list files only by the name of the revision, which may move meanwhile."""
    try:
        entries = list(HfApi().list_repo_tree(repo, recursive=True, revision=commit))
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 404:
            raise
        entries = list(HfApi().list_repo_tree(repo, recursive=True, revision=revision or None))
        if _commit_of(repo, revision) != commit:
            raise TransientError("the repository changed while it was read") from None
    return [entry for entry in entries if isinstance(entry, RepoFile)]


def _pinned(file: RepoFile) -> PinnedFile:
    if file.lfs:
        return PinnedFile(file.path, file.size, sha256=file.lfs.sha256)
    return PinnedFile(file.path, file.size, git_oid=file.blob_id)


def _config(pin: ModelPin, show: Show) -> dict[str, Any]:
    text = _with_retries(pin.repo, show, lambda: _read(pin, "config.json", 0, 1 << 20))
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise convertible.refusal(pin.repo, "its config.json cannot be read") from None


def _url(pin: ModelPin, path: str) -> str:
    return huggingface_hub.hf_hub_url(pin.repo, path, revision=pin.revision)


def _read(pin: ModelPin, path: str, offset: int, length: int) -> bytes:
    headers = _headers() | {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}
    with hub_client.get(_url(pin, path), f"{pin.repo}/{path}", headers, _stall_seconds()) as response:
        if response.status_code == 416:
            return b""
        skipped = offset if response.status_code == 200 else 0  # a mirror may ignore the range
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk[skipped:]
            skipped = max(0, skipped - len(chunk))
            if len(data) >= length:
                break
        return bytes(data[:length])


def _with_retries(repo: str, show: Show, request: Callable[[], T]) -> T:
    """Makes a request to the Hub, and retries it after transient errors."""

    def attempt() -> T:
        request_hooks = hub_client.session().event_hooks["request"]
        if _limit_time not in request_hooks:
            request_hooks.append(_limit_time)
        with hub_client.translate_network_errors(), _translate_hub_errors(repo):
            return request()

    seconds = _max_retry_seconds()
    try:
        return Backoff(min(seconds, RETRY_SECONDS), seconds, show).retry(attempt)
    except TransientError as error:
        raise RigError(
            f"{repo} could not be looked up at {constants.ENDPOINT}: {error}.",
            "Check the connection and HF_ENDPOINT, or run again later.",
        ) from None


def _limit_time(request: httpx2.Request) -> None:
    """Sets a request's timeout, since some of the library's calls have none."""
    seconds = min(request.extensions["timeout"]["read"] or math.inf, _stall_seconds())
    request.extensions["timeout"] = httpx2.Timeout(seconds).as_dict()


@contextlib.contextmanager
def _translate_hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        page = f"{constants.ENDPOINT}/{repo}"
        if huggingface_hub.get_token():
            remedy = f"Accept its licence at {page}, and check that the token may read gated repositories."
            message = hub_client.quoted_message(error.response)
            raise RigError(f"{repo} is gated, and your token has no access.{message}", remedy) from None
        raise RigError(
            f"{repo} is gated, and you have no token.", f"Accept its licence at {page}, and {TOKEN}."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repo} has no such revision.", "Check what follows the @.") from None
    except errors.HfHubHTTPError as error:
        if isinstance(error, errors.RepositoryNotFoundError) or error.response.status_code in (401, 404):
            raise NoSuchRepository(
                f"The Hub has no repository {repo}.", f"Check its name. If it is private, {TOKEN}."
            ) from None
        raise hub_client.refusal(error.response, repo) from None
