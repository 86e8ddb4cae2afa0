"""Fetches a release archive, verifies its checksum, and unpacks it without letting it write elsewhere."""

import contextlib
import hashlib
import http.client
import os
import shutil
import stat
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from llamarig.agent.jobs import build, space
from llamarig.agent.jobs.context import Context
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import Archive
from llamarig.protocol.pins import cudart_url

UNPACKED_FACTOR = 4
MAX_MEMBERS = 20_000
MAX_UNPACKED = 32 << 30


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""


def run(context: Context, work: Archive) -> None:
    target = context.rig.root / work.artefact
    staged = target.with_name(f".{target.name}")
    files.remove(staged)
    staged.mkdir()
    try:
        binaries = _binaries(_install(context, work.url, work.sha256, staged / "unpacked"), work.url)
        build.link_rpc_server(binaries)
        if work.cudart_sha256:
            cudart = _install(context, cudart_url(work.url), work.cudart_sha256, staged / "cudart")
            for library in list(cudart.rglob("*.so*")):
                library.replace(binaries / library.name)
        (staged / "bin").symlink_to(binaries.relative_to(staged))
        files.publish(staged, target)
    finally:
        files.remove(staged)


def _install(context: Context, url: str, sha256: str, folder: Path) -> Path:
    file = folder.with_name("archive")
    _fetch(context, url, sha256, file)
    context.phase("unpacking")
    unpack(file, folder)
    file.unlink()
    return folder


def _binaries(unpacked: Path, url: str) -> Path:
    """Returns the folder that has llama-server. If there is only the combined binary `llama`, links that name to it."""
    programs = [path for name in ("llama-server", "llama") for path in sorted(unpacked.rglob(name)) if path.is_file()]
    if not programs:
        raise RigError(f"{url} holds no llama-server.", "Choose the release's archive for Linux.")
    if programs[0].name == "llama":
        programs[0].with_name("llama-server").symlink_to("llama")
    return programs[0].parent


def _fetch(context: Context, url: str, sha256: str, path: Path) -> None:
    digest = hashlib.sha256()
    with _translate_errors(url):
        response = urllib.request.urlopen(url, timeout=60)
    with response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length") or 0)
        space.require(context, UNPACKED_FACTOR * size, "the archive")
        for chunk in _chunks(response, url):
            digest.update(chunk)
            file.write(chunk)
            context.advance(file.tell(), size)
        if file.tell() < size:  # http.client takes a connection that is closed early for the end of the body
            raise RigError(f"The download of {url} ended after {file.tell()} of {size} bytes.", "Run again.")
    if digest.hexdigest() != sha256:
        raise RigError(
            f"{url} has sha256 {digest.hexdigest()}, not the pinned {sha256}.",
            "Run again. If its makers replaced the file, `rebuild` pins the new one.",
        )


def _chunks(response: IO[bytes], url: str) -> Iterator[bytes]:
    with _translate_errors(url):
        while chunk := response.read(1 << 20):
            yield chunk


@contextlib.contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    """Turns errors into RigError. Wrap only the connection's calls, since a full disk is an OSError too."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise RigError(f"The host could not fetch {url}: {error}.", "Check the URL and the connection.") from None


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    folder = folder.resolve()
    size = 0
    links = []

    def require_inside(path: Path, name: str) -> Path:
        if not path.resolve().is_relative_to(folder):
            raise RigError(f"The archive's entry '{name}' points outside it.", "Do not trust this archive.")
        return path

    try:
        for count, member in enumerate(_members(archive)):
            size += member.size
            if count > MAX_MEMBERS or size > MAX_UNPACKED:
                raise RigError("The archive unpacks to an absurd size.", "Do not trust this archive.")
            path = require_inside(folder / member.name, member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.content:
                with path.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
                path.chmod(0o755)
            else:
                path.symlink_to(member.link)
                links.append((path, member.name))
        for path, name in links:  # at the end, since a later link can redirect an earlier one
            require_inside(path, name)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, FileExistsError) as error:
        raise RigError(f"The archive cannot be unpacked: {error}.", "Name a .tar.gz, .tar.xz or .zip file.") from None


def _members(archive: Path) -> Iterator[_Member]:
    """Yields the archive's files and symbolic links. Folders are implied by them, and devices are skipped."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if stat.S_ISLNK(entry.external_attr >> 16):
                    yield _Member(entry.filename, link=zipped.open(entry).read(4096).decode())
                elif not entry.is_dir():
                    yield _Member(entry.filename, entry.file_size, zipped.open(entry))
        return
    with tarfile.open(archive) as tar:
        for item in tar:
            if item.issym():
                yield _Member(item.name, link=item.linkname)
            elif item.islnk():
                yield _hard_link(tar, item)
            elif item.isfile():
                yield _Member(item.name, item.size, tar.extractfile(item))


def _hard_link(tar: tarfile.TarFile, item: tarfile.TarInfo) -> _Member:
    """Returns a hard link as a copy of its file, and with that file's size. Its own header says 0."""
    with contextlib.suppress(KeyError, RecursionError):  # its target is missing, or is a loop of links
        if content := tar.extractfile(item):
            size = content.seek(0, os.SEEK_END)
            content.seek(0)
            return _Member(item.name, size, content)
    raise tarfile.TarError(f"its entry '{item.name}' links to no file")
