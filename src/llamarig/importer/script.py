"""Follows a script far enough to see what it starts, with which variables, and what it builds."""

import itertools
import posixpath
import re

from llamarig.config import flags
from llamarig.importer import containers, pasted, words
from llamarig.importer.found import Build, Found, Launch, has_unknown
from llamarig.importer.words import Style

PROGRAM = re.compile(r"(?:.*[/\\])?(?:[\w.-]*llama[-_]server[\w.-]*|(?<=[/\\])server(?:\.exe)?)", re.IGNORECASE)
ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<appends>\+?)=(?P<value>.*)", re.DOTALL)
LEADING_ASSIGNMENT = re.compile(r"""(?P<assignment>(?:export )?\w+=[^\s;&"']*)\s*(?:;|&&)""")
ARRAY = re.compile(r"(?:declare -a |local )?\$?(?P<name>\w+)\s*(?P<appends>\+?)=\s*@?\((?P<items>.*)\)\s*$", re.DOTALL)
POWERSHELL_ASSIGNMENT = re.compile(r"\$(?P<exports>env:)?(?P<name>\w+)\s*=\s*(?P<value>.*)", re.DOTALL | re.IGNORECASE)
POWERSHELL_COMMA = re.compile(r"""(?<=["'\d])\s*,\s*(?=["'$\d]|$)""")  # between the items of an array
POWERSHELL_SPLAT = re.compile(r"\s@(?=\w+(?:\s|$))")  # @flags passes the array $flags
CMD_ASSIGNMENT = re.compile(r'@?set\s+(?P<quote>"?)(?P<name>\w+)=(?P<value>.*?)(?P=quote)\s*$', re.IGNORECASE)
CMAKE_OPTION = re.compile(r"-D(?P<name>\w+)(?::\w+)?=(?P<value>.*)", re.DOTALL)
PULL_REQUEST = re.compile(r"(?:refs/)?(?P<ref>pull/\d+/head)(?::(?P<branch>\S+))?")
MODEL_FLAGS = ("-m", "--model", "-hf", "--hf-repo")
BEFORE_A_COMMAND = ("then", "do", "else", "{", "(")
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
        self._found = found
        self._name = name
        self.variables = {key: [value] for key, value in (env or {}).items()}
        self.exported = set(self.variables)
        self.folder = ""
        self._used: set[str] = set()
        self._pulls: dict[str, str] = {}  # local branch -> the pull request that it was fetched from
        self._line = 0

    def read(self, text: str) -> None:
        first = self._line
        for statement in pasted.statements(text):
            self._line = first + statement.line
            if self._found.launches and pasted.is_prose(statement.text):  # the next post of a thread
                self.variables = {}
                self.folder = ""
            self.statement(statement.text, statement.style)

    def statement(self, text: str, style: Style, depth: int = 0) -> None:
        if array := ARRAY.match(text):
            is_powershell = text.startswith("$")
            items = POWERSHELL_COMMA.sub(" ", array["items"]) if is_powershell else array["items"]
            earlier = self.variables.get(array["name"], []) if array["appends"] else []
            self.variables[array["name"]] = earlier + self._words(items, style)
        elif assigned := POWERSHELL_ASSIGNMENT.match(text):
            self.variables[assigned["name"]] = [" ".join(self._words(assigned["value"], style))]
            if assigned["exports"]:
                self.exported.add(assigned["name"])
        elif assigned := CMD_ASSIGNMENT.match(text):
            self.variables[assigned["name"]] = [self._as_cmd(assigned["value"])]
            self.exported.add(assigned["name"])
        else:
            text = POWERSHELL_SPLAT.sub(" $", text)
            if leading := LEADING_ASSIGNMENT.match(text):  # by itself, since the rest of the line may use it
                self.statement(leading["assignment"], style, depth)
                text = text[leading.end() :]
            for command in words.commands(text, self.variables, style, self._used):
                self.command(command, depth)

    def command(self, command: list[str], depth: int = 0) -> None:
        if command[0] in BEFORE_A_COMMAND:
            command = command[1:]
        if not command:
            return
        program = posixpath.basename(command[0]).lower()
        if program in DECLARING or all(ASSIGNMENT.fullmatch(word) for word in command):
            self._assign(command, exports=program == "export" or "-x" in command)
        elif program == "cd" and len(command) > 1:
            target = command[-1]
            is_relative = target and not target.startswith(("/", "~"))
            self.folder = posixpath.join(self.folder, target) if is_relative else target
        elif {"git", "gh", "cmake"} & set(command[:4]):  # sudo or a variable may come first
            self._build(command)
        elif program not in ONLY_MENTION:
            self._launch(command, depth)

    def _launch(self, command: list[str], depth: int) -> None:
        if launch := containers.from_run(command, self.variables) or self._server_launch(command):
            launch.folder = self.folder
            launch.position = self._line
            launch.name = self._name or launch.name
            self._found.launches.append(launch)
        elif depth < MAX_NESTING:  # bash -c, tmux, ssh
            for word in command:
                if pasted.SERVER.search(word) and " " in word:
                    self.statement(word, "sh", depth + 1)

    def _server_launch(self, command: list[str]) -> Launch | None:
        at = _server_position(command)
        if at is not None:
            before, program, arguments = command[:at], command[at], command[at + 1 :]
        elif not any(word in MODEL_FLAGS for word in command):
            return None
        elif flags.is_flag(command[0]):  # only the flags were pasted
            before, program, arguments = [], command[0], command
        elif has_unknown(command[0]):  # $SERVER -m model.gguf
            before, program, arguments = [], command[0], command[1:]
        else:
            return None
        env = {name: " ".join(value) for name, value in self.variables.items() if self._is_passed(name)}
        for word in before:
            if assigned := ASSIGNMENT.fullmatch(word):
                env[assigned["name"]] = assigned["value"]
            elif word in TUNING_WRAPPERS:
                self._found.warnings.append(
                    f"`{word}` was left out. llama-server's own cpu-range, numa and prio do the same."
                )
        return Launch(arguments, env, program)

    def _is_passed(self, name: str) -> bool:
        if name.startswith("LLAMA_ARG_"):
            return True
        if name in self._used:  # the command line has its value, so it was exported only out of habit
            return False
        return name in self.exported or name.startswith(FOR_THE_SERVER)

    def _assign(self, command: list[str], exports: bool) -> None:
        for word in command:
            if assigned := ASSIGNMENT.fullmatch(word):
                name = assigned["name"]
                earlier = " ".join(self.variables.get(name, [])) if assigned["appends"] else ""
                self.variables[name] = [earlier + assigned["value"]]
                self._used.discard(name)
            if exports:
                self.exported.add(word.partition("=")[0])

    def _build(self, command: list[str]) -> None:
        """Notes what a git, gh or cmake command says about the engine."""
        operands = [word for word in command if not word.startswith("-")]
        url = next((word for word in command if re.match(r"https?://|git@", word)), "")
        if "clone" in operands and url:
            self._found.builds.append(Build(url, ref=_branch(command), position=self._line))
        elif "fetch" in operands or "pull" in operands:
            for word in operands:
                if pull := PULL_REQUEST.fullmatch(word):
                    self._pulls[pull["branch"] or "FETCH_HEAD"] = pull["ref"]
        elif options := _cmake_options(command):
            self._current_build().cmake = options
        elif {"checkout", "switch", "reset"} & set(operands[:-1]):
            target = operands[-1]
            if "pr" in operands:  # gh pr checkout 123
                self._current_build().ref = f"pull/{target}/head"
            else:
                self._current_build().ref = self._pulls.get(target, target.removeprefix("origin/"))

    def _current_build(self) -> Build:
        """One that has been configured is finished, and what follows belongs to another."""
        builds = self._found.builds
        if not builds or builds[-1].cmake:
            builds.append(Build())
        builds[-1].position = self._line
        return builds[-1]

    def _words(self, text: str, style: Style) -> list[str]:
        return [word for command in words.commands(text, self.variables, style, self._used) for word in command]

    def _as_cmd(self, value: str) -> str:
        return re.sub(r"%\w+%", lambda found: " ".join(self._words(found[0], "windows")), value).strip('"')


def _server_position(command: list[str]) -> int | None:
    """Where it is started, and not just named: a flag follows it, or nothing."""
    for at, word in enumerate(command):
        is_last = at == len(command) - 1
        if PROGRAM.fullmatch(word) and (is_last or flags.is_flag(command[at + 1])):
            return at
    return None


def _branch(clone: list[str]) -> str:
    for word, following in itertools.pairwise(clone):
        if word in ("-b", "--branch"):
            return following
    return next((word.removeprefix("--branch=") for word in clone if word.startswith("--branch=")), "")


def _cmake_options(command: list[str]) -> dict[str, str]:
    options = {}
    for previous, word in itertools.pairwise(["", *command]):
        if option := CMAKE_OPTION.fullmatch(f"-D{word}" if previous == "-D" else word):
            options[option["name"]] = option["value"]
    return options
