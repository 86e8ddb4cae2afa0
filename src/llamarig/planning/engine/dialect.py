"""One set of flags, in the spelling that each build takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from llamarig.config import flags
from llamarig.config.flags import Args
from llamarig.config.tables import table

VALUE, INLINE, OMITTED = "{}", "inline", ""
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
        if isinstance(self.value, tuple):
            return flags.words(self.flag, self.value)
        return [str(self.value) if word == VALUE else word for word in spelling.split()]


def spec_types(args: Args) -> list[str]:
    named = [part.partition(":")[0].strip() for part in str(args.get("spec-type", "")).split(",")]
    return [table("dialects")["spec_types"].get(name, name) for name in named if name and "=" not in name]


def modern(args: Args) -> Args:
    """Under the newest names, which is what the other decisions read."""
    return {setting.flag: setting.value for setting in settings(args)}


def settings(args: Args, optional: Args | None = None) -> list[Setting]:
    """`optional` flags are llamarig's own, and are left out for a build that lacks them."""
    types = spec_types(args)
    found: dict[str, Setting] = {}
    for name, value in sorted(args.items(), key=lambda item: item[0] != "spec-type"):
        written = tuple(flags.words(name, value))
        if name == "spec-type":
            found |= {each.flag: each for each in _speculation(str(value), types, written)}
        elif name in (*LOAD_SWITCHES, "load-mode"):
            found["load-mode"] = _load_mode(args)
        else:
            flag = _successor(name, types)
            found[flag] = Setting(flag, value, _candidates(flag, value), written)
    for name, value in (optional or {}).items():
        found.setdefault(name, Setting(name, value, (*_candidates(name, value), OMITTED), ()))
    return list(found.values())


def render(chosen: Sequence[Setting], spellings: Spellings) -> list[str]:
    return [word for words in _rendered(chosen, spellings) for word in words]


def translations(chosen: Sequence[Setting], spellings: Spellings) -> list[str]:
    shown = []
    for setting, words in zip(chosen, _rendered(chosen, spellings), strict=True):
        if setting.written and tuple(words) != setting.written:
            fate = "goes inside --spec-type" if spellings[setting.flag] == INLINE else "is this engine's default"
            shown.append(f"`{' '.join(setting.written)}` " + (f"becomes `{' '.join(words)}`" if words else fate))
    return shown


def predict(setting: Setting, refuses: Sequence[str]) -> str | None:
    """The first spelling that the engine's file does not rule out."""
    return next((each for each in setting.candidates if not _refused(setting.words(each), refuses)), None)


def negotiate(
    chosen: Sequence[Setting], first: Spellings, accepts: Callable[[list[str]], bool]
) -> tuple[dict[str, str], Setting | None]:
    """Asks the binary. Returns the spellings that it takes, and the setting for which it takes none."""
    spellings, good = dict(first), 0
    while not accepts(render(chosen, spellings)):
        bad = len(chosen)
        while bad - good > 1:  # by halving, since a try can cost a container's start
            middle = (good + bad) // 2
            good, bad = (middle, bad) if accepts(render(chosen[:middle], spellings)) else (good, middle)
        culprit = chosen[bad - 1]
        others = (each for each in culprit.candidates if each != spellings[culprit.flag] and good < bad)
        taken = next(
            (each for each in others if accepts(render(chosen[:bad], {**spellings, culprit.flag: each}))), None
        )
        if taken is None:
            return spellings, culprit
        spellings[culprit.flag], good = taken, bad
    return spellings, None


def _rendered(chosen: Sequence[Setting], spellings: Spellings) -> list[list[str]]:
    inline = [each for each in chosen if spellings[each.flag] == INLINE]
    rendered = [setting.words(spellings[setting.flag]) for setting in chosen]
    if inline and rendered[0][:1] == ["--spec-type"]:
        stages = rendered[0][1].split(",")
        rendered[0] = [word for stage in stages for word in ("--spec-type", _with_options(stage, inline))]
    return rendered


def _with_options(stage: str, inline: list[Setting]) -> str:
    own = [each for each in inline if ("ngram" in each.flag) == ("ngram" in stage)]
    return ":".join(filter(None, [stage, ",".join(f"{_inline_key(each.flag)}={each.value}" for each in own)]))


def _inline_key(flag: str) -> str:
    keys = table("dialects")["inline"].items()
    return next((key for ending, key in keys if flag.startswith("spec-") and flag.endswith(ending)), "")


def _successor(name: str, types: list[str]) -> str:
    by_type = table("dialects")["successors"].get(name, {"*": name})
    drafting = any(kind.startswith("draft-") for kind in types) and name.startswith("draft-")
    return str(next(flag for kind, flag in by_type.items() if kind == "*" or (kind in types and not drafting)))


def _candidates(flag: str, value: flags.Value) -> tuple[str, ...]:
    data, usual = table("dialects"), flags.words(flag, value)
    older = [old for old, by_type in data["successors"].items() if flag in by_type.values()]
    names = [flag, *flags.lookup(flag).others, *older]
    if isinstance(value, bool):
        found = [f"--{'' if value else 'no-'}{name}" for name in names] if usual else [OMITTED]
    else:
        found = [f"--{name} {VALUE}" for name in names]
    found += [found[0][1:]] * (flags.lookup(flag).kind == "unknown" and bool(usual))  # a fork's short flag
    return (found[0], *data["others"].get(" ".join(usual), []), *found[1:], *([INLINE] if _inline_key(flag) else []))


def _speculation(text: str, types: list[str], written: tuple[str, ...]) -> list[Setting]:
    """The type, and any options that it carries in ik's way."""
    data, value = table("dialects"), ",".join(types)
    old = {new: name for name, new in reversed(data["spec_types"].items())}
    older = [f"--spec-type {','.join(old.get(kind, kind) for kind in types)}"] if old.keys() & set(types) else []
    usual, *others = _candidates("spec-type", value)
    found, stage = [Setting("spec-type", value, (usual, *older, *others), written)], ""
    for part in text.replace(":", ",").split(","):
        key, equals, option = part.strip().partition("=")
        stage = stage if equals else key
        prefix = f"spec-{stage}" if "ngram" in stage else "spec-dflash" if key == "cross_ctx" else "spec-draft"
        names = [prefix + ending for ending, each in data["inline"].items() if each == key]
        if equals:
            flag = next((name for name in names if name in flags.known()), f"{prefix}-{key.replace('_', '-')}")
            found.append(Setting(flag, option, _candidates(flag, option), (part,)))
    return found


def _load_mode(args: Args) -> Setting:
    data = table("dialects")
    written = tuple(
        word for name in ("load-mode", *LOAD_SWITCHES) if name in args for word in flags.words(name, args[name])
    )
    if "load-mode" in args:
        if set(LOAD_SWITCHES) & set(args):
            return Setting("load-mode", args["load-mode"], (" ".join(written),), written)  # the binary's to judge
        mode = str(args["load-mode"])
        old = [data["load_modes"][mode]] if mode in data["load_modes"] else []
    else:
        mapped = args.get("mmap", True) and not args.get("direct-io")
        mode = "mmap" if args.get("mmap") else "dio" if args.get("direct-io") else "auto" if mapped else "none"
        mode = ("mmap+mlock" if mapped else "mlock") if args.get("mlock") else mode
        old = [" ".join(written)]
    return Setting(
        "load-mode", mode, (f"--load-mode {VALUE}", *old, *data["others"].get(f"--load-mode {mode}", [])), written
    )


def _refused(words: list[str], refuses: Sequence[str]) -> bool:
    said = [" ".join(words), " ".join(words) + "$", *words, *(part for word in words for part in word.split(","))]
    return any(text == rule or (rule.endswith("*") and text.startswith(rule[:-1])) for rule in refuses for text in said)
