"""Translates one set of flags into the spelling that each build accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from llamarig.common.server_options import ServerOptions
from llamarig.config import flags
from llamarig.config.flags import Args
from llamarig.config.tables import table

VALUE = "{}"  # in a spelling, stands for the setting's value
INLINE = "inline"  # the spelling of an option that goes inside --spec-type, as ik_llama.cpp takes it
TWO_WORDS = "two words"  # the spelling of FILE:SCALE as older builds and ik_llama.cpp take it
OMITTED = ""  # the spelling of a setting that the build has no flag for
SUBCOMMAND = "(subcommand)"  # among the spellings: `serve`, for llama.cpp's single binary
SERVE = "serve"
LOAD_SWITCHES = ("mmap", "mlock", "direct-io")

Spellings = Mapping[str, str]  # flag -> one of its setting's candidates


@dataclass(frozen=True)
class Setting:
    flag: str
    value: flags.Value
    candidates: tuple[str, ...]  # words with spaces between, newest spelling first
    written: tuple[str, ...]  # as the role has it; empty for what llamarig adds

    def words(self, spelling: str) -> list[str]:
        if spelling == INLINE:
            return []
        if spelling == TWO_WORDS:
            scaled = str(self.value).split(",")
            return [word for item in scaled for word in (f"--{self.flag}", *item.rsplit(":", 1))]
        if isinstance(self.value, tuple):
            return flags.words(self.flag, self.value)
        return [str(self.value) if word == VALUE else word for word in spelling.split()]


def spec_types(args: Args) -> list[str]:
    named = [part.partition(":")[0].strip() for part in str(args.get("spec-type", "")).split(",")]
    return [table("dialects")["spec_types"].get(name, name) for name in named if name and "=" not in name]


def canonical_args(args: Args) -> Args:
    """Returns the flags under their newest names, which the rest of planning reads."""
    return {setting.flag: setting.value for setting in settings(args)}


def settings(args: Args, optional: Args | None = None) -> list[Setting]:
    """Returns a setting for each flag. `optional` flags are llamarig's, and are left out if a build lacks them."""
    types = spec_types(args)
    by_flag: dict[str, Setting] = {}
    # spec-type comes first, since the binary can judge an inline option only together with it.
    for name, value in sorted(args.items(), key=lambda item: item[0] != "spec-type"):
        written = tuple(flags.words(name, value))
        if name == "spec-type":
            by_flag |= {setting.flag: setting for setting in _speculation(str(value), types, written)}
        elif name in (*LOAD_SWITCHES, "load-mode"):
            by_flag["load-mode"] = _load_mode(args)
        else:
            flag = _current_name(name, types)
            by_flag[flag] = Setting(flag, value, _candidates(flag, value), written)
    for name, value in (optional or {}).items():
        spellings = _load_mode({name: value}).candidates if name == "load-mode" else _candidates(name, value)
        by_flag.setdefault(name, Setting(name, value, candidates=(*spellings, OMITTED), written=()))
    return list(by_flag.values())


def render(chosen: Sequence[Setting], spellings: Spellings) -> list[str]:
    return [word for words in _rendered(chosen, spellings) for word in words]


def translations(chosen: Sequence[Setting], spellings: Spellings) -> list[str]:
    lines = []
    for setting, words in zip(chosen, _rendered(chosen, spellings), strict=True):
        if not setting.written or tuple(words) == setting.written:
            continue
        if words:
            outcome = f"becomes `{' '.join(words)}`"
        elif spellings[setting.flag] == INLINE:
            outcome = "goes inside --spec-type"
        else:
            outcome = "is this engine's default"
        lines.append(f"`{' '.join(setting.written)}` {outcome}")
    return lines


def predict(setting: Setting, refuses: Sequence[str], options: ServerOptions | None = None) -> str | None:
    """Returns the first spelling that the engine's file does not rule out, among those that the build has."""
    offered = spellings_offered(setting, options or ServerOptions())
    allowed = [spelling for spelling in offered if not _refused(setting.words(spelling), refuses)]
    has_real_options = options and options.flags  # the build's own options outrank the engine's file
    return next(iter(allowed or (offered if has_real_options else [])), None)


def spellings_offered(setting: Setting, options: ServerOptions) -> list[str]:
    """Returns the spellings that the build has. Only ik_llama.cpp, whose options cannot be read, takes INLINE."""
    possible = [form for form in setting.candidates if not (form == INLINE and options.flags)]
    flag_words = {form: [f"--{setting.flag}"] if form == TWO_WORDS else form.split() for form in possible}
    return [form for form in possible if options.may_take(flag_words[form])]


def negotiate(
    chosen: Sequence[Setting], first: Spellings, accepts: Callable[[list[str]], bool]
) -> tuple[dict[str, str], Setting | None]:
    """Tries spellings on the binary. Returns those that it accepts, and any setting for which it accepts none."""
    spellings = dict(first)
    accepted = 0  # how many settings, from the first on, it is known to take
    while not accepts(render(chosen, spellings)):
        index = _first_refused(chosen, spellings, accepted, accepts)
        culprit = chosen[index]
        spelling = _respelling(chosen[: index + 1], spellings, accepts)
        if spelling is None:
            return spellings, culprit
        spellings[culprit.flag] = spelling
        accepted = index + 1
    return spellings, None


def _first_refused(
    chosen: Sequence[Setting], spellings: Spellings, accepted: int, accepts: Callable[[list[str]], bool]
) -> int:
    """Returns the index of the first refused setting. It bisects, since a try can cost a container's start."""
    refused = len(chosen)
    while refused - accepted > 1:
        middle = (accepted + refused) // 2
        if accepts(render(chosen[:middle], spellings)):
            accepted = middle
        else:
            refused = middle
    return accepted


def _respelling(chosen: Sequence[Setting], spellings: Spellings, accepts: Callable[[list[str]], bool]) -> str | None:
    """Returns another spelling of the last setting, with which the binary accepts them all."""
    last = chosen[-1]
    for candidate in last.candidates:
        if candidate != spellings[last.flag] and accepts(render(chosen, {**spellings, last.flag: candidate})):
            return candidate
    return None


def _rendered(chosen: Sequence[Setting], spellings: Spellings) -> list[list[str]]:
    inline = [setting for setting in chosen if spellings[setting.flag] == INLINE]
    rendered = [setting.words(spellings[setting.flag]) for setting in chosen]
    if inline and rendered[0][:1] == ["--spec-type"]:
        stages = rendered[0][1].split(",")
        rendered[0] = [word for stage in stages for word in ("--spec-type", _with_options(stage, inline))]
    return rendered


def _with_options(stage: str, inline: list[Setting]) -> str:
    """Appends inline options to a stage: the n-gram ones to an n-gram stage, and the rest to any other."""
    matching = [setting for setting in inline if ("ngram" in setting.flag) == ("ngram" in stage)]
    options = ",".join(f"{_inline_key(setting.flag)}={setting.value}" for setting in matching)
    return ":".join(filter(None, [stage, options]))


def _inline_key(flag: str) -> str:
    keys = table("dialects")["inline"].items()
    return next((key for ending, key in keys if flag.startswith("spec-") and flag.endswith(ending)), "")


def _current_name(name: str, types: list[str]) -> str:
    """Returns an old flag's current name, which may depend on the kind of speculation."""
    by_type: dict[str, str] = table("dialects")["successors"].get(name, {"*": name})
    is_for_the_drafter = name.startswith("draft-") and any(kind.startswith("draft-") for kind in types)
    if is_for_the_drafter:
        return by_type["*"]
    return next(flag for kind, flag in by_type.items() if kind == "*" or kind in types)


def _candidates(flag: str, value: flags.Value) -> tuple[str, ...]:
    data = table("dialects")
    usual = flags.words(flag, value)
    older = [old for old, by_type in data["successors"].items() if flag in by_type.values()]
    names = [flag, *flags.lookup(flag).long_aliases, *older]
    if not isinstance(value, bool):
        newest, *others = [f"--{name} {VALUE}" for name in names]
    elif value:
        newest, *others = [f"--{name}" for name in names]
    elif usual:
        newest, *others = [f"--no-{name}" for name in names]
    elif flags.lookup(flag).kind == "unknown":  # a new switch may be on by default
        newest, others = f"--no-{flag}", [OMITTED]
    else:  # a switch that is off, and has no negation
        newest, others = OMITTED, []
    if usual and flags.lookup(flag).kind == "unknown":
        others.append(newest.removeprefix("-"))  # it may be a fork's short flag
    if _inline_key(flag):
        others.append(INLINE)
    if flag in table("flags")["scaled"]:
        others.append(TWO_WORDS)
    return (newest, *data["others"].get(" ".join(usual), []), *others)


def _speculation(text: str, types: list[str], written: tuple[str, ...]) -> list[Setting]:
    """Returns settings for --spec-type and for its inline options, as in ik_llama.cpp's `mtp:n_max=3,p_min=0.5`."""
    parsed = [_spec_type(types, written)]
    stage = ""
    for part in text.replace(":", ",").split(","):
        key, equals, option = part.strip().partition("=")
        if equals:
            flag = _flag_of_inline_key(key, stage)
            parsed.append(Setting(flag, option, _candidates(flag, option), written=(part,)))
        else:
            stage = key
    return parsed


def _spec_type(types: list[str], written: tuple[str, ...]) -> Setting:
    value = ",".join(types)
    usual, *others = _candidates("spec-type", value)
    old_names = {new: old for old, new in reversed(table("dialects")["spec_types"].items())}  # the first old name wins
    if any(kind in old_names for kind in types):
        others.insert(0, f"--spec-type {','.join(old_names.get(kind, kind) for kind in types)}")
    return Setting("spec-type", value, (usual, *others), written)


def _flag_of_inline_key(key: str, stage: str) -> str:
    if "ngram" in stage:
        prefix = f"spec-{stage}"
    elif key == "cross_ctx":
        prefix = "spec-dflash"
    else:
        prefix = "spec-draft"
    names = [prefix + ending for ending, inline_key in table("dialects")["inline"].items() if inline_key == key]
    return next((name for name in names if name in flags.known_flags()), f"{prefix}-{key.replace('_', '-')}")


def _load_mode(args: Args) -> Setting:
    data = table("dialects")
    present = [name for name in ("load-mode", *LOAD_SWITCHES) if name in args]
    written = tuple(word for name in present for word in flags.words(name, args[name]))
    if "load-mode" not in present:
        mode = _mode_of_switches(args)
        as_switches = [" ".join(written)]
    elif present == ["load-mode"]:
        mode = str(args["load-mode"])
        as_switches = [data["load_modes"][mode]] if mode in data["load_modes"] else []
    else:  # both forms are given, which only the binary can judge
        return Setting("load-mode", args["load-mode"], (" ".join(written),), written)
    others = data["others"].get(f"--load-mode {mode}", [])
    return Setting("load-mode", mode, (f"--load-mode {VALUE}", *as_switches, *others), written)


def _mode_of_switches(args: Args) -> str:
    is_mapped = args.get("mmap", True) and not args.get("direct-io")
    if args.get("mlock"):  # no mode has both that and direct I/O
        return "mmap+mlock" if is_mapped else "mlock"
    if args.get("mmap"):
        return "mmap"
    if args.get("direct-io"):
        return "dio"
    return "auto" if is_mapped else "none"


def _refused(words: list[str], refuses: Sequence[str]) -> bool:
    """Returns whether a rule matches the setting, one of its words, or a list item. See Engine.refuses."""
    whole = " ".join(words)
    items = [item for word in words for item in word.split(",")]
    return any(_matches(rule, text) for rule in refuses for text in (whole, f"{whole}$", *words, *items))


def _matches(rule: str, text: str) -> bool:
    return text.startswith(rule.removesuffix("*")) if rule.endswith("*") else text == rule
