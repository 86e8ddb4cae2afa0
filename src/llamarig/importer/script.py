"""Follows a script far enough to see what it starts, with which variables, and what it builds."""

import itertools
import posixpath
import re

from llamarig.config import flags
from llamarig.importer import containers, pasted, words
from llamarig.importer.found import Build, Found, Launch
from llamarig.importer.words import Style

PROGRAM = re.compile(r"(?:.*[/\\])?(?:[\w.-]*llama[-_]server[\w.-]*|(?<=[/\\])server(?:\.exe)?)", re.IGNORECASE)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
ARRAY = re.compile(r"(?:declare -a |local )?\$?(\w+)\s*(\+?)=\s*@?\((.*)\)\s*$", re.DOTALL)
POWERSHELL = re.compile(r"\$(env:)?(\w+)\s*=\s*(.*)", re.DOTALL | re.IGNORECASE)
CMD = re.compile(r'@?set\s+(")?(\w+)=(.*?)(?(1)")\s*$', re.IGNORECASE)
FOR_THE_SERVER = ("GGML_", "CUDA_", "LLAMA_", "HIP_", "HSA_", "TURBO_")  # meant for it even without `export`
DECLARING = ("export", "declare", "local", "readonly", "typeset")
ONLY_MENTION = (
    "echo",
    "printf",
    "pkill",
    "pgrep",
    "killall",
    "grep",
    "cp",
    "mv",
    "ln",
    "make",
    "ninja",
    "systemctl",
    "journalctl",
    "write-host",
)
TUNING_WRAPPERS = ("taskset", "numactl", "nice", "chrt", "ionice")
MAX_NESTING = 3


class Script:
    def __init__(self, found: Found, env: dict[str, str] | None = None, name: str = "") -> None:
        self._found, self._name = found, name
        self.variables = {key: [value] for key, value in (env or {}).items()}
        self.exported = set(self.variables)
        self.folder = ""
        self._used: set[str] = set()
        self._pulls: dict[str, str] = {}  # local branch -> the pull request that it was fetched from
        self._line = 0

    def read(self, text: str) -> None:
        first = self._line
        for number, statement, windows in pasted.statements(text):
            self._line = first + number
            if self._found.launches and pasted.is_prose(statement):  # the next post of a thread
                self.variables, self.folder = {}, ""
            self.statement(statement, "windows" if windows else "sh")

    def statement(self, text: str, style: Style, depth: int = 0) -> None:
        if array := ARRAY.match(text):
            items = re.sub(r"""(?<=["'\d])\s*,\s*(?=["'$\d]|$)""", " ", array[3]) if text[0] == "$" else array[3]
            self.variables[array[1]] = self.variables.get(array[1], []) * bool(array[2]) + self._words(items, style)
        elif assigned := POWERSHELL.match(text) or CMD.match(text):
            value = " ".join(self._words(assigned[3], style)) if text[0] == "$" else self._as_cmd(assigned[3])
            self.variables[assigned[2]] = [value]
            self.exported |= {assigned[2]} if assigned[1] or text[0] != "$" else set()
        else:
            # Piece by piece, since one piece may set a variable for the next.
            head, *rest = re.split(
                r"""((?<=^)(?:export )?\w+=[^\s;&"']*)\s*(?:;|&&)""", re.sub(r"\s@(?=\w+(?:\s|$))", " $", text)
            )
            if rest:
                self.statement(rest[0], style, depth)
            for command in words.commands(rest[1] if rest else head, self.variables, style, self._used):
                self.command(command, depth)

    def command(self, command: list[str], depth: int = 0) -> None:
        command = command[command[0] in ("then", "do", "else", "{", "(") :] or [""]
        program = posixpath.basename(command[0]).lower()
        if program in DECLARING or all(ASSIGNMENT.fullmatch(word) for word in command):
            self._assign(command, exports=program == "export" or "-x" in command)
        elif program == "cd" and len(command) > 1:
            self.folder = command[-1] if command[-1][:1] in "/~" else posixpath.join(self.folder, command[-1])
        elif {"git", "gh", "cmake"} & set(command[:4]):
            self._build(command)
        elif program not in ONLY_MENTION:
            self._launch(command, depth)

    def _launch(self, command: list[str], depth: int) -> None:
        at = next(
            (
                at
                for at, word in enumerate(command)
                if PROGRAM.fullmatch(word) and all(map(flags.is_flag, command[at + 1 : at + 2]))
            ),
            None,
        )
        if at is None and any(re.fullmatch(r"-m|--model|-hf|--hf-repo", word) for word in command):
            at = (
                -1 if flags.is_flag(command[0]) else 0 if "\0" in command[0] else None
            )  # flags alone, or an unknown $PROGRAM
        env = {name: " ".join(self.variables[name]) for name in self.variables if self._is_passed(name)}
        env |= {found[1]: found[3] for word in command[: max(at or 0, 0)] if (found := ASSIGNMENT.fullmatch(word))}
        launch = containers.from_run(command, self.variables)
        if not launch and at is not None:
            launch = Launch(command[at + 1 :], env, command[max(at, 0)])
            for wrapper in set(command[: max(at, 0)]) & set(TUNING_WRAPPERS):
                self._found.warnings.append(
                    f"`{wrapper}` was left out. llama-server's own cpu-range, numa and prio do the same."
                )
        if launch:
            launch.folder, launch.position, launch.name = self.folder, self._line, self._name or launch.name
            self._found.launches.append(launch)
        elif depth < MAX_NESTING:  # bash -c, tmux, ssh
            for word in (word for word in command if pasted.SERVER.search(word) and " " in word):
                self.statement(word, "sh", depth + 1)

    def _is_passed(self, name: str) -> bool:
        """One that the command line uses was exported only out of habit."""
        own = name.startswith(FOR_THE_SERVER)
        return name.startswith("LLAMA_ARG_") or ((name in self.exported or own) and name not in self._used)

    def _assign(self, command: list[str], exports: bool) -> None:
        for word in command:
            if found := ASSIGNMENT.fullmatch(word):
                self.variables[found[1]] = [" ".join(self.variables.get(found[1], [])) * bool(found[2]) + found[3]]
                self._used.discard(found[1])
            self.exported |= {word.partition("=")[0]} if exports else set()

    def _build(self, command: list[str]) -> None:
        builds, plain = self._found.builds, [word for word in command if word[:1] != "-"]
        options = re.findall(r"(?:^|\x01)-D\x01?(\w+)(?::\w+)?=([^\x01]*)", "\x01".join(command))
        url = next((word for word in command if re.match(r"https?://|git@", word)), "")
        if "clone" in plain and url:
            branch = [after for word, after in itertools.pairwise(command) if word in ("-b", "--branch")]
            branch += [word.partition("=")[2] for word in command if word.startswith("--branch=")]
            builds.append(Build(url, "".join(branch[:1]), position=self._line))
        elif "fetch" in plain or "pull" in plain:
            self._pulls |= {
                found[2] or "FETCH_HEAD": found[1]
                for word in plain
                if (found := re.fullmatch(r"(?:refs/)?(pull/\d+/head)(?::(\S+))?", word))
            }
        elif options or ({"checkout", "switch", "reset"} & set(plain[:-1])):
            if not builds or builds[-1].cmake:
                builds.append(Build())
            builds[-1].position, builds[-1].cmake = self._line, dict(options)
            if not options:
                builds[-1].ref = (
                    f"pull/{plain[-1]}/head"
                    if "pr" in plain
                    else self._pulls.get(plain[-1], plain[-1].removeprefix("origin/"))
                )

    def _words(self, text: str, style: Style) -> list[str]:
        return [word for command in words.commands(text, self.variables, style, self._used) for word in command]

    def _as_cmd(self, value: str) -> str:
        return re.sub(r"%\w+%", lambda found: " ".join(self._words(found[0], "windows")), value).strip('"')
