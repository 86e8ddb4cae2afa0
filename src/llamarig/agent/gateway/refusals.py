"""All that the gateway may answer in place of a model, in OpenAI's form."""

import json
from dataclasses import dataclass

from llamarig.protocol.gateway import MAX_HEADER_KIB, Settings

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


@dataclass(frozen=True)
class Refusal:
    status: int
    body: str
    retry_after: int | None  # seconds


def table(settings: Settings) -> dict[str, Refusal]:
    """By the name that the Lua code knows it by."""
    down = "The model is not answering. Try again shortly."
    return {
        "bad_request": _refusal(400, "bad_request", "The request is malformed."),
        "missing_model": _refusal(400, "missing_model", "The request must name a model; /v1/models lists them."),
        "invalid_key": _refusal(401, "invalid_api_key", "The API key is missing, wrong or revoked."),
        "expired_key": _refusal(401, "invalid_api_key", "The API key is past its last day."),
        "model_not_allowed": _refusal(
            403, "model_not_allowed", "This key may not use that model; /v1/models lists those that it may."
        ),
        "not_found": _refusal(404, "not_found", "The gateway does not pass this route."),
        "unknown_model": _refusal(404, "model_not_found", "There is no such model; /v1/models lists them."),
        "method_not_allowed": _refusal(405, "method_not_allowed", "The gateway does not pass this method here."),
        "timeout": _refusal(408, "timeout", "The request came too slowly."),
        "request_too_large": _refusal(
            413, "request_too_large", f"The request is larger than {settings.max_body_mib} MiB."
        ),
        "too_many_for_key": _refusal(
            429, "too_many_requests", "This key has as many requests in progress as it may have.", retry_after=1
        ),
        "too_many_waiting": _refusal(
            429, "queue_full", "Too many requests are waiting for a model. Try again shortly.", retry_after=2
        ),
        "headers_too_large": _refusal(
            431, "headers_too_large", f"The request's headers are larger than {MAX_HEADER_KIB} KiB.", retry_after=60
        ),
        "server_died": _refusal(502, "model_unavailable", down),
        "too_many_connections": _refusal(
            503, "too_many_connections", "The gateway has too many connections. Try again shortly.", retry_after=1
        ),
        "too_many_bodies": _refusal(
            503, "body_memory_full", "The gateway holds too many large requests. Try again shortly.", retry_after=2
        ),
        "stopped": _refusal(503, "model_unavailable", "The model is stopped.", retry_after=60),
        "not_loaded": _refusal(
            503, "model_not_loaded", "The model is not loaded. A request that gives it work loads it.", retry_after=60
        ),
        "no_page": _refusal(
            503, "page_unavailable", "The watchdog on the gateway's host does not answer. `status` says more."
        ),
        "down": _refusal(503, "model_unavailable", down, retry_after=10),
    }


def _refusal(status: int, code: str, message: str, retry_after: int | None = None) -> Refusal:
    kind = "server_error" if status >= 500 else TYPES.get(status, "invalid_request_error")
    return Refusal(status, json.dumps({"error": {"message": message, "type": kind, "code": code}}), retry_after)
