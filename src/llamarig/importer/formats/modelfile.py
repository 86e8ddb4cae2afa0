"""Reads an Ollama Modelfile. Source: docs/modelfile.mdx of ollama/ollama."""

import re

from llamarig.importer.records import Launch, ParsedInput

KIND = "an Ollama Modelfile"
INSTRUCTION = re.compile(r'(?ms)^[ \t]*(?P<name>[A-Za-z]+)[ \t]+(?P<text>""".*?"""|"[^"]*"|[^\n]*)')
INSTRUCTIONS = ("FROM", "PARAMETER", "TEMPLATE", "SYSTEM", "ADAPTER", "LICENSE", "MESSAGE", "REQUIRES")
DOCKERFILE_INSTRUCTIONS = ("RUN", "CMD", "ENTRYPOINT", "COPY", "ENV", "ARG", "WORKDIR", "EXPOSE")
FLAGS = {
    "num_ctx": "ctx-size",
    "num_predict": "n-predict",
    "num_batch": "batch-size",
    "num_gpu": "n-gpu-layers",
    "num_thread": "threads",
    "num_keep": "keep",
    "temperature": "temp",
    "typical_p": "typical",
    "mirostat_eta": "mirostat-lr",
    "mirostat_tau": "mirostat-ent",
    "use_mmap": "mmap",
    "use_mlock": "mlock",
}
SAME_AS_FLAG = re.compile(r"top_[kp]|min_p|seed|mirostat|main_gpu|repeat_last_n|(repeat|presence|frequency)_penalty")
HUB_REFERENCE = re.compile(r"(?:hf\.co|huggingface\.co)/(?P<reference>.+?)(?::latest)?")
MODEL_FILE = re.compile(r".*\.gguf|.*[/\\]sha256-\w+", re.IGNORECASE)


def recognises(text: str) -> bool:
    names = [match["name"].upper() for match in INSTRUCTION.finditer(text)]
    is_a_dockerfile = any(name in DOCKERFILE_INSTRUCTIONS for name in names)
    has_a_model = re.search(r"(?mi)^[ \t]*FROM[ \t]+(?:\S+|.*\.gguf\"?)[ \t]*$", text)
    return bool(has_a_model) and names[0] in INSTRUCTIONS and not is_a_dockerfile


def read(text: str, name: str, parsed: ParsedInput) -> None:
    launch = Launch([])
    sources = []
    for instruction in INSTRUCTION.finditer(text):
        keyword, value = instruction["name"].upper(), instruction["text"].strip().strip('"')
        if keyword == "FROM":
            sources.append(value)
        elif keyword == "PARAMETER":
            _add_parameter(launch, value)
        elif keyword == "ADAPTER":
            launch.words += ["--lora", value]
        elif keyword == "TEMPLATE":
            launch.notes.append("Its TEMPLATE is in Ollama's own language. The model's chat template is used instead.")
        elif keyword == "SYSTEM":
            launch.notes.append("Its SYSTEM prompt was left out, as llama-server has none. Clients must send it.")
        elif keyword not in ("LICENSE", "REQUIRES"):
            launch.left_out.append(keyword)
    if not any(word.startswith("--ctx-size=") for word in launch.words):
        launch.notes.append("It has no num_ctx, so the server takes as much context as fits. Set `ctx-size`.")
    launch.words += _model_flags(sources, launch)
    parsed.launches.append(launch)


def _add_parameter(launch: Launch, text: str) -> None:
    name, *value = text.partition(" #")[0].split() or [""]
    flag = name.replace("_", "-") if SAME_AS_FLAG.fullmatch(name) else FLAGS.get(name)
    if flag and value:
        launch.words.append("--{}={}".format(flag, value[0].strip('"')))
    else:
        launch.left_out.append(f"PARAMETER {name}")


def _model_flags(sources: list[str], launch: Launch) -> list[str]:
    """Returns the flags for the FROM lines. A file after the first is a shard of the model, or its projector."""
    model, *others = sources
    projectors = [other for other in others if not re.search(r"-of-\d{5}\.gguf$", other)]
    projector = ["--mmproj", projectors[0]] if projectors else []
    if hub := HUB_REFERENCE.fullmatch(model):
        return ["--hf-repo", hub["reference"], *projector]
    if MODEL_FILE.fullmatch(model) and "*" not in model:
        return ["--model", model, *projector]
    launch.notes = [
        f"This Ollama Modelfile is built on {model}, which is no GGUF file. After FROM, write the file that "
        "`ollama show --modelfile` names, or hf.co/OWNER/REPOSITORY:QUANT."
    ]
    launch.name = "The Modelfile"
    return []
