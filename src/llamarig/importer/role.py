"""One launch, as a role."""

import json
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import flags, merging, models
from llamarig.config.engines import Engine
from llamarig.config.tables import table
from llamarig.importer import engine
from llamarig.importer.found import UNKNOWN, Build, Imported, Launch
from llamarig.protocol.secrets import is_secret

SOURCES = {
    "model": ("model", "hf-repo", "model-url"),
    "drafter": ("model-draft", "hf-repo-draft"),
    "mmproj": ("mmproj", "mmproj-url"),
}
SECRET_FLAGS = ("api-key", "api-key-file", "hf-token")
OF_THAT_MACHINE = re.compile(
    r"(LD_LIBRARY_|CUDA_|ROCM_)?(PATH|HOME)|HF_.*|LLAMA_CACHE|NVIDIA_.*|CUDACXX|CUDA_DEVICE_ORDER|TZ|P[UG]ID"
)
NO_KEYS = "was left out, as it is a secret. llamarig makes the API key itself, and takes the Hub's token from HF_TOKEN."


def add(imported: Imported, launch: Launch, build: Build, engines: Mapping[str, Engine]) -> None:
    maker = _Maker(launch)
    role = maker.other_server() if re.search("vllm|sglang", launch.image) else maker.llama_server(build, engines)
    stem = re.sub(
        r"(-\d{5}-of-\d{5})?\.gguf$|-gguf(?=:|$)",
        "",
        posixpath.basename(role.get("model", "model")),
        flags=re.IGNORECASE,
    )
    called = launch.name or maker.alias or stem
    name = re.sub(r"[^a-z0-9._]+", "-", called.lower()).strip("-._")[:100] or "model"
    if "model" in role or "command" in role:
        name = next(
            each
            for each in (name, *(f"{name}-{count}" for count in range(2, 10**4)))
            if imported.roles.get(each, role) == role
        )
        imported.roles[name] = role
        imported.aliases[name] = maker.alias or launch.name
    elif len(launch.words) > 1 or launch.env or launch.name:  # else it is only mentioned
        name, maker.warnings = (launch.name or "A command", [*maker.warnings, "It names no model, and was left out."])
    else:
        return
    imported.warnings += [f"{name}: {warning}" for warning in maker.warnings]


class _Maker:
    def __init__(self, launch: Launch) -> None:
        self._launch, self.alias = launch, ""
        self.warnings: list[str] = []
        self._missing: list[str] = []

    def llama_server(self, build: Build, engines: Mapping[str, Engine]) -> dict[str, Any]:
        args, env = self._arguments(), self._environment()
        role: dict[str, Any] = {part: source for part in SOURCES if (source := self._source(part, args))}
        self.alias, port = str(args.pop("alias", "")).partition(",")[0], str(args.pop("port", ""))
        for flag in [flag for flag in args if flag in (*merging.MANAGED_FLAGS, "rpc")]:
            value = args.pop(flag)
            reason = (
                NO_KEYS
                if flag in SECRET_FLAGS
                else f"was left out. {merging.MANAGED_FLAGS.get(flag, 'Name the hosts under `rpc`.')}"
            )
            self.warnings += [f"--{flag} {reason}"] * (value != "0.0.0.0")
        for flag in (flag for flag in args if re.fullmatch(r"(?!log-).*-file|lora|control-vector", flag)):
            args[flag] = self._local(str(args[flag]))
        chosen = engine.infer(self._launch, args, build, engines, self.warnings)
        if re.fullmatch(r"(\d+(,\d+)*)?", env.get("CUDA_VISIBLE_DEVICES", "?")):
            role["gpus"] = [int(index) for index in env.pop("CUDA_VISIBLE_DEVICES").split(",") if index]
        if "drafter" in role and "spec-type" not in args:
            self.warnings.append("Current builds use a drafter only with a spec-type. Add `spec-type: draft-simple`.")
        if self._missing:
            self.warnings.append(
                f"The input gives no value for {', '.join(dict.fromkeys(self._missing))}, "
                "so what uses them was left out."
            )
        role |= {"port": int(port)} if port.isdecimal() and 0 < int(port) < 65536 else {}
        return chosen | role | {key: value for key, value in (("args", _written(args)), ("env", env)) if value}

    def other_server(self) -> dict[str, Any]:
        line = re.sub(
            r"(?<![^\x01])(--api-key|--hf-token)[=\x01][^\x01]*\x01?", "", whole := "\x01".join(self._launch.words)
        )
        self.warnings += [f"The API key {NO_KEYS}"] * (line != whole)
        self.warnings += [f"The input gives no value for {name}; fill it in." for name in UNKNOWN.findall(line)]
        port = re.search(r"--port[=\x01](\d+)", line)
        line = re.sub(r"\x01?--port[=\x01]\d+", "", UNKNOWN.sub(r"$\1", line)).strip("\x01")
        named = re.search(r"--served-model-name[=\x01]([^\x01]+)", line) or re.search(r"[\w.-]+/([\w.-]+)", line)
        self.alias, env = named[1] if named else "", self._environment()
        role = {"engine": {"image": self._launch.image}, "command": [*line.split("\x01"), "--port", "{port}"]}
        return role | ({"port": int(port[1])} if port else {}) | ({"env": env} if env else {})

    def _arguments(self) -> flags.Args:
        """The command line wins over LLAMA_ARG_*, as in the server."""
        named, args = table("flags")["environment"], flags.Args()
        variables = {
            key.removeprefix("LLAMA_ARG_"): value
            for key, value in self._launch.env.items()
            if key.startswith("LLAMA_ARG_")
        }
        given = [(named.get(key, key.lower().replace("_", "-")), value) for key, value in variables.items() if value]
        for key, value in (*given, *flags.pairs(self._launch.words)):
            name = flags.lookup(key).name
            if missing := UNKNOWN.findall(f"{key} {' '.join(value) if isinstance(value, list) else value}"):
                self._missing += missing * (name not in SECRET_FLAGS)
                args |= {name: ""} if name in SECRET_FLAGS else {}
            elif not key:
                self.warnings.append(f"{str(value)[:60]!r} belongs to no flag, and was left out.")
            else:
                self._take(args, key, value)
        return args

    def _take(self, args: flags.Args, key: str, value: str | list[str] | None) -> None:
        flag = flags.lookup(key)
        if isinstance(value, str) and value[:1] in "{[":
            value = next(filter(_is_json, (value, value.replace('\\"', '"'))), value)  # PowerShell's escapes
        if flag.kind == "unknown" and value in ("true", "false"):
            value = None if value == "true" else value
        try:
            parsed = flags.parse({f"--{key.lstrip('-')}": True if value is None else value})[flag.name]
        except (InputError, ValueError):
            return self.warnings.append(f"{key} has no usable value, and was left out.")
        assert parsed is not None
        if flag.name in args and flag.name in table("flags")["cumulative"]:
            parsed = f"{args[flag.name]},{parsed}"
        elif flag.name in table("flags")["repeated"]:
            parsed = (*tuple(args.get(flag.name, ())), str(parsed))  # type: ignore[arg-type]
        args[flag.name] = parsed
        self.warnings += [f"{key} is not a flag that llamarig knows; the engine will judge it."] * (
            flag.kind == "unknown"
        )
        return None

    def _environment(self) -> dict[str, str]:
        env = {}
        for name, value in self._launch.env.items():
            if name.startswith("LLAMA_ARG_") or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                continue
            if is_secret(name, str(value)):
                self.warnings.append(f"{name} {NO_KEYS}")
            elif OF_THAT_MACHINE.fullmatch(name):
                self.warnings.append(f"{name} was left out, as it belongs to the machine that this came from.")
            elif missing := UNKNOWN.findall(value):
                self._missing += missing
            else:
                env[name] = str(value)
        return env

    def _source(self, part: str, args: flags.Args) -> str:
        local, *remote = (str(args.pop(flag, "")) for flag in SOURCES[part])
        file = str(args.pop("hf-file", "")) if part == "model" else ""
        named = f"{remote[0].partition(':')[0]}/{file}" if file and remote[0] else "".join(filter(None, remote))
        try:
            return named if named and models.parse(named) else local and self._local(local)
        except ValueError:
            self.warnings.append(
                f"Its {part} is not on the Hugging Face Hub. Download it to the host, and give its path."
            )
            return self._local(posixpath.basename(named.partition("?")[0]))

    def _local(self, written: str) -> str:
        path, launch = written.replace("\\", "/").replace("\n", " "), self._launch
        for inside, outside in sorted(launch.mounts.items(), key=lambda mount: -len(mount[0])):
            if f"{path}/".startswith(inside.rstrip("/") + "/"):
                path = outside + path[len(inside.rstrip("/")) :] if outside[:1] in "/~" else path
                break
        if (
            "\\" in written
            or "\0" in path
            or re.match(r"[A-Za-z]:", path)
            or ("/" not in path and launch.folder[:1] not in ("/", "~"))
        ):
            path = f"~/models/{posixpath.basename(path)}"
        elif not path.startswith(("/", "~/")):
            folder = launch.folder if launch.folder.startswith(("/", "~/")) and "\0" not in launch.folder else "~"
            path = posixpath.join(
                folder,
                re.sub(r"^(\.\./)+", "", posixpath.normpath(path)) if folder == "~" else posixpath.normpath(path),
            )
        self.warnings.append(f"{path} must exist on the host" + (f"; it was {written}." if path != written else "."))
        return path


def _written(args: flags.Args) -> dict[str, Any]:
    written = {}
    for name, value in args.items():
        kind = flags.lookup(name).kind
        if value is False and kind == "negatable":
            name, value = f"no-{name}", True
        near_miss = kind == "unknown" and flags.closest(name, flags.MISSPELT)
        written[f"--{name}" if near_miss else name] = flags.as_written(value)
    return written


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
