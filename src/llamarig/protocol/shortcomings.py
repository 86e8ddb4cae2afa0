"""What a service may fall short in and still serve, and what to tell its users."""

# The names of checks, as hosts store them.
IMAGE = "image"
LATE_SYSTEM = "late system message"
LONG_INPUT = "long input"
SAVED_PROMPT = "saved prompt"

PARTLY_ON_GPU = "partly-on-gpu"  # an incident's kind, and a name for `allow`

CAUSES = {
    IMAGE: "It has a projector, and fails on images.",
    LATE_SYSTEM: "Its chat template refuses a system message that is not the first, which Claude Code and Codex send.",
    LONG_INPUT: "It fails on an input that is nearly as long as its context.",
    SAVED_PROMPT: "Its engine cannot save a prompt of this model and use it again, so keep_cache gains nothing.",
}
REMEDIES = {
    IMAGE: "Try it without its drafter, or with another build. To serve text alone, remove `mmproj` and set "
    "`no-mmproj: true` under args.",
    LATE_SYSTEM: "Save `chat_template` from the server's /props beside the role, make it print such a message where "
    "it now calls raise_exception, and name that file under args as `chat-template-file`.",
    LONG_INPUT: "Set batch-size and ubatch-size to the context of a slot, or lower ctx-size.",
    SAVED_PROMPT: "That is so with recurrent layers, and in older builds with a projector. Try a newer build, or "
    "remove keep_cache.",
}
OPEN = "It takes requests without its API key."
OPEN_REMEDY = "Check that a wrapper script passes on all of its arguments, or that `key_env` is what the image reads."
PARTLY_ON_GPU_REMEDY = (
    "`fit` says what fits, and which program holds the rest of the GPU. Once there is room, `restart` it."
)


def partly_on_gpu(share: float) -> str:
    return f"Only about {min(share, 0.99):.0%} of it is on the GPU, so it is slower than it could be."
