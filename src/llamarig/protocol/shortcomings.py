"""The checks that a service may fail and still serve, with the cause and the remedy of each."""

# The names of checks, as hosts store them.
IMAGE = "image"
LARGE_IMAGE = "large image"
LATE_SYSTEM = "late system message"
LONG_INPUT = "long input"
SAVED_PROMPT = "saved prompt"

PARTLY_ON_GPU = "partly-on-gpu"  # an incident's kind, and a name for `allow`

CAUSES = {
    IMAGE: "It has a projector, and fails on images.",
    LARGE_IMAGE: "It fails on an image as large as a phone's photo.",
    LATE_SYSTEM: "Its chat template refuses a system message that is not the first, which Claude Code and Codex send.",
    LONG_INPUT: "It fails on an input that is nearly as long as its context.",
    SAVED_PROMPT: "Its engine cannot save a prompt of this model and use it again, so keep_cache gains nothing.",
}
REMEDIES = {
    IMAGE: "Try it without its drafter, or with another build. To serve text alone, remove `mmproj` and set "
    "`no-mmproj: true` under args.",
    LARGE_IMAGE: "Set `image-max-tokens` under args to no more than its ubatch-size, or try another build. To serve "
    "text alone, remove `mmproj` and set `no-mmproj: true` under args.",
    LATE_SYSTEM: "Save `chat_template` from the server's /props beside the role, make it print such a message where "
    "it now calls raise_exception, and name that file under args as `chat-template-file`.",
    LONG_INPUT: "Set batch-size and ubatch-size to the context of a slot, or lower ctx-size.",
    SAVED_PROMPT: "That is so with recurrent layers, and in older builds with a projector. Try a newer build, or "
    "remove keep_cache.",
}
MIN_CONTEXT_SHARE = 0.95  # --fit sizes the context by the memory that happens to be free
LOST_CONTEXT_REMEDY = "The slots of `parallel` divide ctx-size between them: raise it, or set `kv-unified: true`."
OPEN = "It takes requests without its API key."
OPEN_REMEDY = "Check that a wrapper script passes on all of its arguments, or that `key_env` is what the image reads."
PARTLY_ON_GPU_REMEDY = (
    "`fit` says what fits, and which program holds the rest of the GPU. Once there is room, `restart` it."
)


def partly_on_gpu(share: float) -> str:
    return f"Only about {min(share, 0.99):.0%} of it is on the GPU, so it is slower than it could be."


def has_lost_context(before: int | None, now: int | None) -> bool:
    """Returns whether a slot's context has shrunk. Returns False if either size is not known."""
    return bool(before and now and now < before * MIN_CONTEXT_SHARE)


def lost_context(name: str, before: int | None, now: int | None) -> list[str]:
    """Returns a warning if a slot's context has shrunk. The plan and the gate share its text, so it is shown once."""
    if not has_lost_context(before, now):
        return []
    return [
        f"{name}: each slot gets {now} tokens of context, down from {before}, so longer conversations will fail. "
        f"{LOST_CONTEXT_REMEDY}"
    ]
