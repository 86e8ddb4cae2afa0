"""The ways to name a model file."""

import re
import urllib.parse
from dataclasses import dataclass

PARTS = ("model", "drafter", "mmproj")
FORMS = "repo:quant, repo/path/file.gguf, a Hub URL, or an absolute path on the host"

_HUB_URL = re.compile(r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)(.*)", re.IGNORECASE)
_REFERENCE = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w.%-]+))?(?::(?P<quant>[\w.+-]+)|/(?P<file>[^\0\n]+(?:\.gguf|/)))?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class ModelRef:
    path: str = ""  # on the host
    repo: str = ""
    revision: str = ""
    quant: str = ""
    file: str = ""  # or a folder, with a / at its end

    def __str__(self) -> str:
        revision = self.revision and "@" + urllib.parse.quote(self.revision, safe="")
        return self.path or self.repo + revision + (self.quant and f":{self.quant}") + (self.file and f"/{self.file}")


def parse(text: str) -> ModelRef:
    text = text.strip()
    if text.startswith(("/", "~/")) and not re.search(r"[\0\n]", text):
        return ModelRef(path=text)
    if url := _HUB_URL.fullmatch(text):
        text = _from_url(url[1])
    found = _REFERENCE.fullmatch(text)
    if not found or ".." in text.split("/") or (found["repo"].lower().endswith(".gguf") and text == found["repo"]):
        raise ValueError(f"it must be {FORMS}")
    revision = urllib.parse.unquote(found["revision"] or "")
    quant = (found["quant"] or "").upper()
    return ModelRef("", found["repo"], "" if revision == "main" else revision, quant, found["file"] or "")


def _from_url(rest: str) -> str:
    path, _, query = rest.partition("#")[0].partition("?")
    shown = urllib.parse.parse_qs(query).get("show_file_info", [""])[0]
    match path.strip("/").split("/"):
        case [owner, name, "tree", revision, *folder] if folder and not shown and not path.lower().endswith(".gguf"):
            return f"{owner}/{name}@{revision}/{urllib.parse.unquote('/'.join(folder))}/"
        case [owner, name, "blob" | "resolve" | "tree", revision, *file]:
            return f"{owner}/{name}@{revision}/{shown or urllib.parse.unquote('/'.join(file))}".rstrip("/")
    return f"{path.strip('/')}/{shown}".rstrip("/")
