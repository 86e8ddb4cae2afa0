"""Checks whether the converter supports a model. The controller does that before anything is downloaded."""

from typing import Any

from llamarig.common.errors import InputError

TYPES = ("Q8_0", "F16", "BF16", "F32")
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def check(config: dict[str, Any], repo: str) -> None:
    architecture = (config.get("architectures") or [config.get("model_type")])[0]
    if architecture != "LlamaForCausalLM":
        raise refusal(repo, f"its architecture is {architecture}, and only LlamaForCausalLM is converted")
    if config.get("rope_scaling") or (config.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        raise refusal(repo, "it scales its rotary embedding")
    if config.get("quantization_config"):
        raise refusal(repo, "its weights are quantised already")


def refusal(repo: str, reason: str) -> InputError:
    return InputError(
        f"{repo} has no GGUF files and cannot be converted: {reason}.",
        "Name a GGUF repository of this model, or convert it with llama.cpp's convert_hf_to_gguf.py.",
    )
