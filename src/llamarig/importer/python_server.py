"""Translates the settings of llama-cpp-python's server into flags. Source: its llama_cpp/server/settings.py."""

import dataclasses
import re

from llamarig.config import flags
from llamarig.importer.records import Launch, unknown

MODULE = "llama_cpp.server"
IMAGE = "llama-cpp-python"
FLAGS = {
    "model_alias": "alias",
    "n_ctx": "ctx-size",
    "n_batch": "batch-size",
    "n_ubatch": "ubatch-size",
    "n_threads": "threads",
    "n_threads_batch": "threads-batch",
    "use_mmap": "mmap",
    "use_mlock": "mlock",
    "offload_kqv": "kv-offload",
    "lora_path": "lora",
    "clip_model_path": "mmproj",
    "hf_model_repo_id": "hf-repo",
}
SAME_AS_FLAG = re.compile(r"model|host|port|api_key|n_gpu_layers|main_gpu|seed|flash_attn|embedding|rope_freq_\w+")
DEFAULTS = {"n_ctx": "2048", "port": "8000"}  # only those that differ from llama-server's


def as_llama_server(launch: Launch, arguments: list[str]) -> Launch:
    """Returns the same launch for llama-server. Settings come from the arguments, and from upper-case variables."""
    in_env = {name: name.lower() for name in launch.env if _flag(name.lower())}
    settings = DEFAULTS | {setting: launch.env[name] for name, setting in in_env.items()}
    settings |= {key.lstrip("-"): str(value or "true") for key, value in flags.pairs(arguments) if key}
    words = [f"--{_flag(name)}={value}" for name, value in settings.items() if _flag(name)]
    if "hf_model_repo_id" in settings:  # then `model` is a file in it, or a pattern for one
        file = settings.get("model", "")
        quant = re.search(r"(?i)(?:UD-)?(?:I?Q\d\w*|B?F16)", file) if "*" in file else None
        words.append(f"--hf-repo={settings['hf_model_repo_id']}:{quant[0]}" if quant else f"--hf-file={file}")
    return dataclasses.replace(
        launch,
        words=words,
        program="",
        image=unknown(IMAGE) if launch.image else "",
        env={name: value for name, value in launch.env.items() if name not in in_env},
        notes=[*launch.notes, "It ran llama-cpp-python's server, and the role runs llama-server with its settings."],
        left_out=[*launch.left_out, *(f"--{name}" for name in settings if not _flag(name))],
    )


def _flag(setting: str) -> str:
    return setting.replace("_", "-") if SAME_AS_FLAG.fullmatch(setting) else FLAGS.get(setting, "")
