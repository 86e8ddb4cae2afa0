"""The ways to name a model file."""

import re
import urllib.parse
from dataclasses import dataclass

from llamarig.protocol.pins import CONTROLLER

PARTS = ("model", "drafter", "mmproj")
FORMS = "repo:quant, repo/path/file.gguf, a Hub URL, an absolute path on the host, or ./file.gguf on this machine"

_HUB_URL = re.compile(r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)(.*)", re.IGNORECASE)
_ON_THE_CONTROLLER = re.compile(r"(?:file:(?://)?(?=~?/)|(?=\.\.?/))([^\0\n]+\.gguf)", re.IGNORECASE)
_REFERENCE = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>[\w.%-]+))?"
    r"(?::(?P<quant>[\w.+-]+)|/(?P<file>[^\0\n]+(?:\.gguf|/)))?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class ModelRef:
    path: str = ""  # on the host
    repo: str = ""
    revision: str = ""
    quant: str = ""
    file: str = ""  # or a folder, with a / at its end

    @property
    def is_sent(self) -> bool:
        """Whether the file is sent from the controller. If so, `file` is its path there."""
        return self.repo == CONTROLLER

    def __str__(self) -> str:
        if self.path:
            return self.path
        if self.is_sent:
            return self.file if self.file.startswith(".") else f"file:{self.file}"
        text = self.repo
        if self.revision:
            text += "@" + urllib.parse.quote(self.revision, safe="")
        if self.quant:
            text += f":{self.quant}"
        if self.file:
            text += f"/{self.file}"
        return text


def parse(text: str) -> ModelRef:
    text = text.strip()
    if text.startswith(("/", "~/")) and not re.search(r"[\0\n]", text):
        return ModelRef(path=text)
    if local := _ON_THE_CONTROLLER.fullmatch(text):
        return ModelRef(repo=CONTROLLER, file=local[1])
    if url := _HUB_URL.fullmatch(text):
        text = _from_url(url[1])
    match = _REFERENCE.fullmatch(text)
    is_relative_path = match and text == match["repo"] and text.lower().endswith(".gguf")  # models/x.gguf
    if not match or is_relative_path or ".." in text.split("/"):
        raise ValueError(f"it must be {FORMS}")
    revision = urllib.parse.unquote(match["revision"] or "")
    return ModelRef(
        repo=match["repo"],
        revision="" if revision == "main" else revision,
        quant=(match["quant"] or "").upper(),
        file=match["file"] or "",
    )


def _from_url(rest: str) -> str:
    path, _, query = rest.partition("#")[0].partition("?")
    info = urllib.parse.parse_qs(query).get("show_file_info", [""])[0]
    match path.strip("/").split("/"):
        case [owner, name, "tree", revision, *folder] if folder and not info and not path.lower().endswith(".gguf"):
            return f"{owner}/{name}@{revision}/{urllib.parse.unquote('/'.join(folder))}/"
        case [owner, name, "blob" | "resolve" | "tree", revision, *file]:
            return f"{owner}/{name}@{revision}/{info or urllib.parse.unquote('/'.join(file))}".rstrip("/")
    return f"{path.strip('/')}/{info}".rstrip("/")
