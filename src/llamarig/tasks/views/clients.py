"""Settings for the clients that people use. Each reads the key from one variable, so none of them holds it."""

import json
import shlex
from collections.abc import Callable

from llamarig.protocol import shortcomings
from llamarig.protocol.reports.operating import ClientSettings, Endpoint

AGENTS = {"claude-code", "codex"}  # they send system messages in the middle of a conversation
KEY = "LLAMARIG_API_KEY"
ASSUMED_CONTEXT = 32768
MAX_OUTPUT = 32768


def settings_for(endpoint: Endpoint, only: str) -> ClientSettings:
    clients = {name: render(endpoint) for name, render in CLIENTS.items() if only in ("", name)}
    warnings = []
    if endpoint.refuses_late_system and clients.keys() & AGENTS:
        late_system = shortcomings.LATE_SYSTEM
        warnings.append(f"{shortcomings.CAUSES[late_system]} {shortcomings.REMEDIES[late_system]}")
    return ClientSettings(f"{endpoint.url}/v1", endpoint.context, f"export {KEY}={endpoint.key}", clients, warnings)


def _curl(endpoint: Endpoint) -> str:
    body = json.dumps({"model": endpoint.model, "messages": [{"role": "user", "content": "Hello"}]})
    url = shlex.quote(f"{endpoint.url}/v1/chat/completions")
    headers = f"-H \"Authorization: Bearer ${KEY}\" -H 'Content-Type: application/json'"
    return f"# curl\ncurl {url} {headers} -d {shlex.quote(body)}"


def _openai(endpoint: Endpoint) -> str:
    return f"""\
# The OpenAI SDK for Python
import os, openai
client = openai.OpenAI(base_url={f"{endpoint.url}/v1"!r}, api_key=os.environ[{KEY!r}])
reply = client.chat.completions.create(model={endpoint.model!r}, messages=[{{'role': 'user', 'content': 'Hello'}}])
print(reply.choices[0].message.content)"""


def _claude_code(endpoint: Endpoint) -> str:
    """https://code.claude.com/docs/en/env-vars. It adds /v1 itself, and asks for a model of each tier."""
    models = ("ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU")))
    variables = {"ANTHROPIC_BASE_URL": endpoint.url, **dict.fromkeys(models, endpoint.model)}
    variables["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"  # it changes with each request, and spoils the prompt cache
    if endpoint.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(endpoint.context)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join(["# Claude Code", *exports, f'export ANTHROPIC_AUTH_TOKEN="${KEY}"', "unset ANTHROPIC_API_KEY"])


def _codex(endpoint: Endpoint) -> str:
    """https://developers.openai.com/codex/config-sample"""
    window = f"model_context_window = {endpoint.context}\n" if endpoint.context else ""
    return f"""\
# Codex: ~/.codex/config.toml
model = {json.dumps(endpoint.model)}
model_provider = "llamarig"
{window}[model_providers.llamarig]
name = "llamarig"
base_url = {json.dumps(f"{endpoint.url}/v1")}
env_key = "{KEY}"
wire_api = "responses\""""


def _opencode(endpoint: Endpoint) -> str:
    """https://opencode.ai/docs/providers"""
    context = endpoint.context or ASSUMED_CONTEXT
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "llamarig",
        "options": {"baseURL": f"{endpoint.url}/v1", "apiKey": f"{{env:{KEY}}}"},
        "models": {endpoint.model: {"limit": {"context": context, "output": min(MAX_OUTPUT, context // 4)}}},
    }
    settings = {"$schema": "https://opencode.ai/config.json", "provider": {"llamarig": provider}}
    return f"// opencode: opencode.json\n{json.dumps(settings, indent=2)}"


def _open_webui(endpoint: Endpoint) -> str:
    """https://docs.openwebui.com/reference/env-configuration"""
    return f"""\
# Open WebUI, before its first start. Later, enter the same two under Admin Settings > Connections.
export OPENAI_API_BASE_URL={shlex.quote(f"{endpoint.url}/v1")}
export OPENAI_API_KEY="${KEY}\""""


CLIENTS: dict[str, Callable[[Endpoint], str]] = {
    "curl": _curl,
    "openai": _openai,
    "claude-code": _claude_code,
    "codex": _codex,
    "opencode": _opencode,
    "open-webui": _open_webui,
}
