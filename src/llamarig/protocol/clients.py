"""Settings for the clients that people use. Each reads the key from one variable, so none of them holds it.

Each client's settings are made from one or more models. Where it wants a single model, that is the first.
"""

import json
import shlex
from collections.abc import Callable

from llamarig.protocol import shortcomings
from llamarig.protocol.reports.gateway import ClientSettings, Connections, Endpoint
from llamarig.protocol.reports.service import EXAMPLES

AGENTS = {"claude-code", "codex"}  # they send system messages in the middle of a conversation
KEY = "LLAMARIG_API_KEY"
ASSUMED_CONTEXT = 32768
MAX_OUTPUT = 32768
IDLE_MS = 3_600_000  # as long as the gateway waits for a server. Codex's own 300 s end a long prefill
SDK_CALLS = {
    "chat": "chat.completions.create(model={model!r}, messages=[{{'role': 'user', 'content': 'Hello'}}])\n"
    "print(reply.choices[0].message.content)",
    "completion": "completions.create(model={model!r}, prompt='Once upon a time', max_tokens=32)\n"
    "print(reply.choices[0].text)",
    "embedding": "embeddings.create(model={model!r}, input='Hello')\nprint(reply.data[0].embedding)",
    "rerank": "post('/rerank', body={{'model': {model!r}, 'query': 'Hello', 'documents': ['Hi', 'Bye']}}, "
    "cast_to=object)\nprint(reply['results'])",
}


def connections(endpoints: list[Endpoint], only: str) -> Connections:
    services = {each.model: _settings_for(each, only) for each in endpoints}
    return Connections(services, _clients(endpoints, only))


def _settings_for(endpoint: Endpoint, only: str) -> ClientSettings:
    clients = _clients([endpoint], only)
    warnings = []
    if endpoint.refuses_late_system and clients.keys() & AGENTS:
        late_system = shortcomings.LATE_SYSTEM
        warnings.append(f"{shortcomings.CAUSES[late_system]} {shortcomings.REMEDIES[late_system]}")
    if endpoint.shares_context:
        warnings.append(
            "Its slots share that context. Requests at the same time all fail once they outgrow it together. "
            "Use a gateway, which makes them wait, or set `parallel: 1`."
        )
    return ClientSettings(f"{endpoint.url}/v1", endpoint.context, f"export {KEY}={endpoint.key}", clients, warnings)


def _clients(endpoints: list[Endpoint], only: str) -> dict[str, str]:
    chats = [each for each in endpoints if _task(each) == "chat"]
    usable = {name: endpoints if name in ("curl", "openai") else chats for name in CLIENTS}
    return {name: render(usable[name]) for name, render in CLIENTS.items() if only in ("", name) and usable[name]}


def _task(endpoint: Endpoint) -> str:
    return endpoint.task if endpoint.task in EXAMPLES else "chat"  # a gate that asks no question says nothing of it


def _one_of_each_task(endpoints: list[Endpoint]) -> list[Endpoint]:
    found: dict[str, Endpoint] = {}
    for each in endpoints:
        found.setdefault(_task(each), each)
    return list(found.values())


def _providers(endpoints: list[Endpoint]) -> dict[str, str]:
    """A name for each address. Without a gateway, each model has one of its own."""
    urls = dict.fromkeys(each.url for each in endpoints)
    return {url: "llamarig" if at == 1 else f"llamarig-{at}" for at, url in enumerate(urls, start=1)}


def _curl(endpoints: list[Endpoint]) -> str:
    headers = f"-H \"Authorization: Bearer ${KEY}\" -H 'Content-Type: application/json'"
    lines = ["# curl"]
    for each in _one_of_each_task(endpoints):
        route, body = EXAMPLES[_task(each)]
        data = json.dumps({"model": each.model, **body})
        lines.append(f"curl {shlex.quote(f'{each.url}/v1/{route}')} {headers} -d {shlex.quote(data)}")
    return "\n".join(lines)


def _openai(endpoints: list[Endpoint]) -> str:
    lines = ["# The OpenAI SDK for Python", "import os, openai"]
    url = None
    for each in _one_of_each_task(endpoints):
        if each.url != url:
            url = each.url
            lines.append(f"client = openai.OpenAI(base_url={f'{url}/v1'!r}, api_key=os.environ[{KEY!r}])")
        lines.append(f"reply = client.{SDK_CALLS[_task(each)].format(model=each.model)}")
    return "\n".join(lines)


def _claude_code(endpoints: list[Endpoint]) -> str:
    """https://code.claude.com/docs/en/env-vars. It adds /v1 itself, and asks for a model of each tier."""
    first, *others = endpoints
    usual = _claude_variables(first)
    lines = ["# Claude Code", *(f"export {name}={shlex.quote(value)}" for name, value in usual.items())]
    lines += [f'export ANTHROPIC_AUTH_TOKEN="${KEY}"', "unset ANTHROPIC_API_KEY"]
    for each in others:
        own = {name: value for name, value in _claude_variables(each).items() if value != usual.get(name)}
        settings = [f"{name}={shlex.quote(value)}" for name, value in own.items()]
        lines.append(f"# For {each.model}: {' '.join(settings)} claude")
    return "\n".join(lines)


def _claude_variables(endpoint: Endpoint) -> dict[str, str]:
    models = ("ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU")))
    variables = {"ANTHROPIC_BASE_URL": endpoint.url, **dict.fromkeys(models, endpoint.model)}
    variables["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"  # it changes with each request, and spoils the prompt cache
    if endpoint.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(endpoint.context)
    return variables


def _codex(endpoints: list[Endpoint]) -> str:
    """https://developers.openai.com/codex/config-sample"""
    first, *others = endpoints
    providers = _providers(endpoints)
    lines = ["# Codex: ~/.codex/config.toml", f"model = {json.dumps(first.model)}", 'model_provider = "llamarig"']
    if first.context:
        lines.append(f"model_context_window = {first.context}")
    for url, name in providers.items():
        lines += [
            f"[model_providers.{name}]",
            f'name = "{name}"',
            f"base_url = {json.dumps(f'{url}/v1')}",
            f'env_key = "{KEY}"',
            'wire_api = "responses"',
            f"stream_idle_timeout_ms = {IDLE_MS}",
        ]
    for each in others:
        command = ["codex", "--model", each.model]
        if each.url != first.url:
            command += ["-c", f"model_provider={providers[each.url]}"]
        if each.context:
            command += ["-c", f"model_context_window={each.context}"]
        lines.append(f"# For {each.model}: {shlex.join(command)}")
    return "\n".join(lines)


def _opencode(endpoints: list[Endpoint]) -> str:
    """https://opencode.ai/docs/providers"""
    providers = {
        name: {
            "npm": "@ai-sdk/openai-compatible",
            "name": name,
            "options": {"baseURL": f"{url}/v1", "apiKey": f"{{env:{KEY}}}"},
            "models": {each.model: _opencode_model(each) for each in endpoints if each.url == url},
        }
        for url, name in _providers(endpoints).items()
    }
    settings = {"$schema": "https://opencode.ai/config.json", "provider": providers}
    return f"// opencode: opencode.json\n{json.dumps(settings, indent=2)}"


def _opencode_model(endpoint: Endpoint) -> dict[str, object]:
    context = endpoint.context or ASSUMED_CONTEXT
    model: dict[str, object] = {"limit": {"context": context, "output": min(MAX_OUTPUT, context // 4)}}
    if endpoint.takes_images:  # without these, it sends no image
        model |= {"attachment": True, "modalities": {"input": ["text", "image"], "output": ["text"]}}
    return model


def _open_webui(endpoints: list[Endpoint]) -> str:
    """https://docs.openwebui.com/reference/env-configuration"""
    urls = [f"{url}/v1" for url in _providers(endpoints)]
    plural = "S" if len(urls) > 1 else ""
    keys = ";".join(f"${KEY}" for _ in urls)
    return f"""\
# Open WebUI, before its first start. Later, enter the same two under Admin Settings > Connections.
export OPENAI_API_BASE_URL{plural}={shlex.quote(";".join(urls))}
export OPENAI_API_KEY{plural}="{keys}\""""


CLIENTS: dict[str, Callable[[list[Endpoint]], str]] = {
    "curl": _curl,
    "openai": _openai,
    "claude-code": _claude_code,
    "codex": _codex,
    "opencode": _opencode,
    "open-webui": _open_webui,
}
