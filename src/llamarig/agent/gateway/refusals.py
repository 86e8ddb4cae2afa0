"""The errors with which the gateway itself answers, in OpenAI's format."""

from dataclasses import dataclass

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
MAX_HEADER_KIB = 16


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    message: str
    retry_after: int = 0  # seconds
    is_final: bool = False  # tells OpenAI's and Anthropic's clients not to retry, which would hide the message

    @property
    def error(self) -> dict[str, str]:
        kind = "server_error" if self.status >= 500 else TYPES.get(self.status, "invalid_request_error")
        return {"message": self.message, "type": kind, "code": self.code}

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Retry-After": str(self.retry_after)} if self.retry_after else {}
        return headers | {"X-Should-Retry": "false"} if self.is_final else headers


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def malformed(cause: object) -> Refusal:
    return Refusal(400, "bad_request", f"The request is malformed: {cause}.")


def too_large(mib: int) -> Refusal:
    return Refusal(413, "request_too_large", f"The request is larger than {mib} MiB.")


def unavailable(message: str, retry_after: int) -> Refusal:
    """Returns the refusal for a cause that a retry will not fix."""
    return Refusal(503, "model_unavailable", message, retry_after, is_final=True)


_NOT_ANSWERING = "The model is not answering. Try again shortly."

MISSING_MODEL = Refusal(400, "missing_model", "The request must name a model; /v1/models lists them.")
INVALID_KEY = Refusal(401, "invalid_api_key", "The API key is missing, wrong or revoked.")
EXPIRED_KEY = Refusal(401, "invalid_api_key", "The API key is past its last day.")
NOT_ALLOWED = Refusal(403, "model_not_allowed", "This key may not use that model; /v1/models lists those that it may.")
NOT_AN_ADMIN = Refusal(403, "not_an_admin", "That is only for a key that was given --admin.")
NOT_FOUND = Refusal(404, "not_found", "The gateway does not pass this route.")
UNKNOWN_MODEL = Refusal(404, "model_not_found", "There is no such model; /v1/models lists them.")
WRONG_METHOD = Refusal(405, "method_not_allowed", "The gateway does not pass this method here.")
TOO_SLOW = Refusal(408, "timeout", "The request came too slowly.")
TOO_MANY_FOR_KEY = Refusal(429, "too_many_requests", "This key has as many requests in progress as it may have.", 1)
QUEUE_FULL = Refusal(429, "queue_full", "Too many requests are waiting for a model. Try again shortly.", 2)
HEADERS_TOO_LARGE = Refusal(431, "headers_too_large", f"The request's headers are over {MAX_HEADER_KIB} KiB.", 60)
INTERNAL_ERROR = Refusal(500, "internal_error", "The gateway failed. Its log says how.")
SERVER_DIED = Refusal(502, "model_unavailable", _NOT_ANSWERING)
TOO_MANY_CONNECTIONS = Refusal(503, "too_many_connections", "The gateway is too busy. Try again shortly.", 1)
BODY_MEMORY_FULL = Refusal(503, "body_memory_full", "The gateway holds too many large requests. Try again shortly.", 2)
STOPPED = Refusal(503, "model_unavailable", "The model is stopped.", 60)
NOT_LOADED = Refusal(503, "model_not_loaded", "The model is not loaded. A request that gives it work loads it.", 60)
DOWN = Refusal(503, "model_unavailable", _NOT_ANSWERING, 10)
TIMED_OUT = Refusal(504, "model_unavailable", "The model has not answered for an hour.", 10)
