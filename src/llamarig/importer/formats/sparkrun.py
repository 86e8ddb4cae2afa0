"""Reads a sparkrun recipe. Sources: RECIPES.md and runtimes/llama_cpp.py of spark-arena/sparkrun."""

import re
from typing import Any

from llamarig.importer import containers
from llamarig.importer.formats import trees
from llamarig.importer.records import SINGLE_BINARY, Launch, ParsedInput, is_true
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a sparkrun recipe"
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
MAX_PLACEHOLDER_DEPTH = 5
SAME_AS_FLAG = ("port", "host", "ctx_size", "n_gpu_layers", "parallel", "threads", "chat_template", "reasoning_format")
SWITCHES = ("flash_attn", "cont_batching", "no_webui", "jinja")
IMPORTED_KEYS = ("model", "runtime", "container", "defaults", "env", "command")
IGNORED_KEYS = re.compile(r"name|description|metadata|benchmark|(recipe|runtime|sparkrun)_version|max_nodes|solo_only")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^model: *\S", text) and re.search(r"(?m)^(runtime|container|defaults|command):", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    recipe = trees.parse(text, name)
    values = {key: str(value) for key, value in (recipe.get("defaults") or {}).items() if value is not None}
    values["model"] = str(recipe["model"])
    if "max_model_len" in values:
        values.setdefault("ctx_size", values["max_model_len"])
    template = str(recipe.get("command") or "")
    if not template and not _is_llama(recipe):
        parsed.warnings.append(f"This sparkrun recipe leaves its command to {recipe.get('runtime')}. Add `command`.")
        return
    launches_before = len(parsed.launches)
    env = {str(key): words.interpolate(str(value), {}, set()) for key, value in (recipe.get("env") or {}).items()}
    if template:
        Script(parsed, env).read(_expanded(template, values))
    else:
        parsed.launches.append(_default_launch(values, env))
    for launch in parsed.launches[launches_before:]:
        _apply_recipe(launch, recipe, values)


def _is_llama(recipe: dict[str, Any]) -> bool:
    return "llama" in str(recipe.get("runtime") or str(recipe.get("command")).split()[0])


def _expanded(template: str, values: dict[str, str]) -> str:
    if '{{"' in template:  # the first version of recipes doubles the braces of JSON
        template = template.replace("{{", "{").replace("}}", "}")
    for _ in range(MAX_PLACEHOLDER_DEPTH):
        words.check_length([values.get(key, "") for key in PLACEHOLDER.findall(template)])
        template = PLACEHOLDER.sub(lambda match: values.get(match[1], f"${match[0]}"), template)
    return template


def _default_launch(values: dict[str, str], env: dict[str, str]) -> Launch:
    """Returns the launch that sparkrun generates for a recipe without a `command`."""
    launch = Launch([], env)
    for key, value in values.items():
        if key == "model":
            launch.words += ["--model" if value.startswith(("/", "~")) else "--hf-repo", value]
        elif key in (*SAME_AS_FLAG, "split_mode", "api_key"):
            launch.words.append(f"--{key}={value}")
        elif key in SWITCHES:
            launch.words += [f"--{key}"] if is_true(value) else []
        elif key not in ("served_model_name", "max_model_len"):
            launch.left_out.append(key)
    return launch


def _apply_recipe(launch: Launch, recipe: dict[str, Any], values: dict[str, str]) -> None:
    """Applies the recipe's image and model name to the launch, and notes the keys that are left out.

    The image is kept only for vLLM or SGLang, since sparkrun's images do not have llama-server as their entry point.
    """
    image = str(recipe.get("container") or "")
    is_other = containers.is_vllm_or_sglang(launch)
    if is_other:
        launch.image = image
    elif image:
        if SINGLE_BINARY.fullmatch(launch.program):  # its path is not the host's
            launch.program = "llama"
        launch.notes.append(f"It ran in {image}, and the role builds its engine from source instead.")
    if (alias := values.get("served_model_name")) and alias not in launch.words:
        launch.words += ["--served-model-name" if is_other else "--alias", alias]
    launch.left_out += [key for key in recipe if key not in IMPORTED_KEYS and not IGNORED_KEYS.fullmatch(key)]
    launch.left_out += [key for key in ("tensor_parallel", "pipeline_parallel") if values.get(key, "1") != "1"]
