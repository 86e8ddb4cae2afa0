"""A sparkrun recipe. Sources: RECIPES.md and runtimes/llama_cpp.py of spark-arena/sparkrun."""

import re
from typing import Any

from llamarig.importer import containers
from llamarig.importer.formats import trees
from llamarig.importer.records import SINGLE_BINARY, Found, Launch, is_true
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a sparkrun recipe"
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
MAX_PLACEHOLDER_DEPTH = 5
NAMED_ALIKE = ("port", "host", "ctx_size", "n_gpu_layers", "parallel", "threads", "chat_template", "reasoning_format")
SWITCHES = ("flash_attn", "cont_batching", "no_webui", "jinja")
CARRIED = ("model", "runtime", "container", "defaults", "env", "command")
NOT_MISSED = re.compile(r"name|description|metadata|benchmark|(recipe|runtime|sparkrun)_version|max_nodes|solo_only")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^model: *\S", text) and re.search(r"(?m)^(runtime|container|defaults|command):", text))


def read(text: str, name: str, found: Found) -> None:
    recipe = trees.parse(text, name)
    values = {key: str(value) for key, value in (recipe.get("defaults") or {}).items() if value is not None}
    values["model"] = str(recipe["model"])
    if "max_model_len" in values:
        values.setdefault("ctx_size", values["max_model_len"])
    template = str(recipe.get("command") or "")
    if not template and not _is_llama(recipe):
        found.warnings.append(f"This sparkrun recipe leaves its command to {recipe.get('runtime')}. Add `command`.")
        return
    launches_before = len(found.launches)
    env = {str(key): words.interpolate(str(value), {}, set()) for key, value in (recipe.get("env") or {}).items()}
    if template:
        Script(found, env).read(_filled_in(template, values))
    else:
        found.launches.append(_generated(values, env))
    for launch in found.launches[launches_before:]:
        _finish(launch, recipe, values)


def _is_llama(recipe: dict[str, Any]) -> bool:
    return "llama" in str(recipe.get("runtime") or str(recipe.get("command")).split()[0])


def _filled_in(template: str, values: dict[str, str]) -> str:
    if '{{"' in template:  # the first version of recipes doubles the braces of JSON
        template = template.replace("{{", "{").replace("}}", "}")
    for _ in range(MAX_PLACEHOLDER_DEPTH):
        words.bounded([values.get(key, "") for key in PLACEHOLDER.findall(template)])
        template = PLACEHOLDER.sub(lambda found: values.get(found[1], f"${found[0]}"), template)
    return template


def _generated(values: dict[str, str], env: dict[str, str]) -> Launch:
    launch = Launch([], env)
    for key, value in values.items():
        if key == "model":
            launch.words += ["--model" if value.startswith(("/", "~")) else "--hf-repo", value]
        elif key in (*NAMED_ALIKE, "split_mode", "api_key"):
            launch.words.append(f"--{key}={value}")
        elif key in SWITCHES:
            launch.words += [f"--{key}"] if is_true(value) else []
        elif key not in ("served_model_name", "max_model_len"):
            launch.left_out.append(key)
    return launch


def _finish(launch: Launch, recipe: dict[str, Any], values: dict[str, str]) -> None:
    """Its image is kept only for another server, since sparkrun's have no llama-server for their entry point."""
    image = str(recipe.get("container") or "")
    is_other = containers.is_another_server(launch)
    if is_other:
        launch.image = image
    elif image:
        if SINGLE_BINARY.fullmatch(launch.program):  # its path is not the host's
            launch.program = "llama"
        launch.notes.append(f"It ran in {image}, and the role builds its engine from source instead.")
    if (alias := values.get("served_model_name")) and alias not in launch.words:
        launch.words += ["--served-model-name" if is_other else "--alias", alias]
    launch.left_out += [key for key in recipe if key not in CARRIED and not NOT_MISSED.fullmatch(key)]
    launch.left_out += [key for key in ("tensor_parallel", "pipeline_parallel") if values.get(key, "1") != "1"]
