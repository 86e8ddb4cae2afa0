"""Settings for the clients that people use. Each reads the key from one variable, so none of them holds it.

Each client's settings are made from one or more models. Where it wants a single model, that is the first.
"""

import json
import shlex
from collections.abc import Callable

from llamarig.common.errors import InputError, suggest
from llamarig.protocol import shortcomings
from llamarig.protocol.gateway import Inspection, Replica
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


def gateway_endpoints(inspection: Inspection, url: str, only: str) -> list[Endpoint]:
    """Returns an endpoint for each model of the gateway that is not stopped, the default model first."""
    running: dict[str, list[Replica]] = {}
    for route in inspection.routes:
        if route.state != "stopped":
            running.setdefault(route.replica.name, []).append(route.replica)
    if only and only not in running:
        raise InputError(f"The gateway has no running model '{only}'.", suggest(only, running))
    default = inspection.settings.default_model if inspection.settings else ""

    def order(name: str) -> tuple[bool, str]:
        is_default = any(default in (name, *replica.aliases) for replica in running[name])
        return not is_default, name

    return [_endpoint(url, running[name]) for name in sorted(running, key=order) if only in ("", name)]


def _endpoint(url: str, replicas: list[Replica]) -> Endpoint:
    """Returns an endpoint that promises only what is true of every replica."""
    return Endpoint(
        url=url,
        model=replicas[0].name,
        context=min((replica.context for replica in replicas if replica.context), default=None),
        key="YOUR_KEY",
        refuses_late_system=any(replica.refuses_late_system for replica in replicas),
        task=replicas[0].task,
        takes_images=all(replica.takes_images for replica in replicas),
    )


def connections(endpoints: list[Endpoint], only: str) -> Connections:
    """Returns the clients' settings for each model, and for all models together. `only` selects one client."""
    services = {endpoint.model: _settings_for(endpoint, only) for endpoint in endpoints}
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
    chats = [endpoint for endpoint in endpoints if _task(endpoint) == "chat"]
    usable = {name: endpoints if name in ("curl", "openai") else chats for name in CLIENTS}
    return {name: render(usable[name]) for name, render in CLIENTS.items() if only in ("", name) and usable[name]}


def _task(endpoint: Endpoint) -> str:
    return endpoint.task if endpoint.task in EXAMPLES else "chat"  # "health" and "port" gates do not name a task


def _one_of_each_task(endpoints: list[Endpoint]) -> list[Endpoint]:
    by_task: dict[str, Endpoint] = {}
    for endpoint in endpoints:
        by_task.setdefault(_task(endpoint), endpoint)
    return list(by_task.values())


def _providers(endpoints: list[Endpoint]) -> dict[str, str]:
    """Returns a provider name for each URL. Without a gateway, each model has its own URL."""
    urls = dict.fromkeys(endpoint.url for endpoint in endpoints)
    return {url: "llamarig" if number == 1 else f"llamarig-{number}" for number, url in enumerate(urls, start=1)}


def _curl(endpoints: list[Endpoint]) -> str:
    headers = f"-H \"Authorization: Bearer ${KEY}\" -H 'Content-Type: application/json'"
    lines = ["# curl"]
    for endpoint in _one_of_each_task(endpoints):
        route, body = EXAMPLES[_task(endpoint)]
        data = json.dumps({"model": endpoint.model, **body})
        lines.append(f"curl {shlex.quote(f'{endpoint.url}/v1/{route}')} {headers} -d {shlex.quote(data)}")
    return "\n".join(lines)


def _openai(endpoints: list[Endpoint]) -> str:
    lines = ["# The OpenAI SDK for Python", "import os, openai"]
    url = None
    for endpoint in _one_of_each_task(endpoints):
        if endpoint.url != url:
            url = endpoint.url
            lines.append(f"client = openai.OpenAI(base_url={f'{url}/v1'!r}, api_key=os.environ[{KEY!r}])")
        lines.append(f"reply = client.{SDK_CALLS[_task(endpoint)].format(model=endpoint.model)}")
    return "\n".join(lines)


def _claude_code(endpoints: list[Endpoint]) -> str:
    """Renders Claude Code's settings. See https://code.claude.com/docs/en/env-vars."""
    first, *others = endpoints
    defaults = _claude_variables(first)
    lines = ["# Claude Code", *(f"export {name}={shlex.quote(value)}" for name, value in defaults.items())]
    lines += [f'export ANTHROPIC_AUTH_TOKEN="${KEY}"', "unset ANTHROPIC_API_KEY"]
    for other in others:
        overrides = {name: value for name, value in _claude_variables(other).items() if value != defaults.get(name)}
        settings = [f"{name}={shlex.quote(value)}" for name, value in overrides.items()]
        lines.append(f"# For {other.model}: {' '.join(settings)} claude")
    return "\n".join(lines)


def _claude_variables(endpoint: Endpoint) -> dict[str, str]:
    # Claude Code adds /v1 to the URL itself, and asks for a model of each tier.
    models = ("ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU")))
    variables = {"ANTHROPIC_BASE_URL": endpoint.url, **dict.fromkeys(models, endpoint.model)}
    variables["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"  # it changes with each request, and spoils the prompt cache
    if endpoint.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(endpoint.context)
    return variables


def _codex(endpoints: list[Endpoint]) -> str:
    """Renders Codex's settings. See https://developers.openai.com/codex/config-sample."""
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
    for other in others:
        command = ["codex", "--model", other.model]
        if other.url != first.url:
            command += ["-c", f"model_provider={providers[other.url]}"]
        if other.context:
            command += ["-c", f"model_context_window={other.context}"]
        lines.append(f"# For {other.model}: {shlex.join(command)}")
    return "\n".join(lines)


def _opencode(endpoints: list[Endpoint]) -> str:
    """Renders opencode's settings. See https://opencode.ai/docs/providers."""
    providers = {
        name: {
            "npm": "@ai-sdk/openai-compatible",
            "name": name,
            "options": {"baseURL": f"{url}/v1", "apiKey": f"{{env:{KEY}}}"},
            "models": {endpoint.model: _opencode_model(endpoint) for endpoint in endpoints if endpoint.url == url},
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
    """Renders Open WebUI's settings. See https://docs.openwebui.com/reference/env-configuration."""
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
