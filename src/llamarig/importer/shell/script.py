"""Follows a script far enough to see what it starts, with which variables, and what it builds."""

import dataclasses
import posixpath
import re

from llamarig.importer import containers, docker_run, python_server
from llamarig.importer.records import Launch, ParsedInput, for_display, unknown
from llamarig.importer.shell import (
    assignments,
    batch,
    build_commands,
    conditions,
    pasted,
    powershell,
    server_commands,
    syntax,
    words,
)
from llamarig.importer.shell.conditions import Verdict
from llamarig.importer.shell.flow import Flow
from llamarig.importer.shell.state import State
from llamarig.importer.shell.words import Style

POWERSHELL_SPLAT = re.compile(r"\s@(?=\w+(?:\s|$))")  # @flags passes the array $flags
START_PROCESS_ASSIGNMENT = re.compile(r"^\$\w+\s*=\s*(?=start-process)", re.IGNORECASE)
PRINTING_CAT = re.compile(r"cat\s+(?:>&2\s+)?<<\S*\s*\S*\s*(?:1?>&2)?")
TOOL_SETUP_FILE = re.compile(r"activate|setvars|bashrc|profile|conda|os-release")
NON_LAUNCHING_PROGRAMS = re.compile(
    r"@?echo|printf|write-\w+|p?kill|killall|p?grep|cp|mv|ln|ls|rm|chmod|mkdir|which|type|sleep"
    r"|make|ninja|systemctl|journalctl"
)
MAX_NESTING = 3


class Script:
    """Reads scripts and containers' commands, and adds their launches and builds to `parsed`."""

    def __init__(
        self, parsed: ParsedInput, env: dict[str, str] | None = None, name: str = "", nesting: int = 0
    ) -> None:
        self._parsed = parsed
        self._name = name
        self._nesting = nesting
        self._flow = Flow(State.inheriting(env or {}), self._run_step)
        self._builds = build_commands.Builds(parsed.builds)
        self._line = 0
        self._first_line = 0
        self.other_programs: list[str] = []

    @property
    def state(self) -> State:
        return self._flow.state

    def read(self, text: str) -> None:
        if powershell.recognises(text):
            text = powershell.to_sh(text)
        elif batch.recognises(text):
            text = batch.to_sh(text)
        nodes = syntax.parse(text)
        self._first_line = self._line
        self.state.skips_the_rest = False
        start = self.state
        launches_before = len(self._parsed.launches)
        self._flow.run_script(nodes)
        has_branches = any(isinstance(node, syntax.Block) for node in nodes)
        if has_branches and not any(launch.words[1:] for launch in self._parsed.launches[launches_before:]):
            self._flow.state = start  # it may start the server only when it is given an argument
            self._flow.tries_every_branch = True
            self._flow.run_script(nodes)
            self._flow.tries_every_branch = False

    def read_line(self, text: str, style: Style) -> None:
        self._flow.run(syntax.parse_line(text, style))

    def _run_command(self, command: list[str]) -> Verdict:
        program = posixpath.basename(command[0]).lower()
        if (verdict := self._flow.call(command)) is not None:
            return verdict
        if conditions.is_a_test(command) or program in ("!", "true", "false", ":", "getopts"):
            return conditions.evaluate(command)
        if assignments.apply_command(command, self.state) or self._run_builtin(command):
            return Verdict.YES
        if program == "start-process":
            self._find_launch(powershell.started_process(command) or command)
        elif build_commands.is_part_of_a_build(command):
            self._builds.record(command, self._line)
        elif not NON_LAUNCHING_PROGRAMS.fullmatch(program) and command[:2] != ["command", "-v"]:
            self._find_launch(command)
        if program == "exec" and len(command) > 1:
            self.state.has_exited = True
        return Verdict.LIKELY

    def read_container(self, container: Launch) -> bool:
        """Adds the launches of a container, whose words are its entry point and command. Returns whether it has any."""
        shell = containers.shell_script(container.words)
        if shell and self._nesting < MAX_NESTING:
            launches = self._launches_in_start_script(container, *shell)
        else:
            launches = [server] if (server := containers.as_server_launch(container)) else []
        for launch in launches:
            self._add(launch)
        return bool(launches)

    def _launches_in_start_script(self, container: Launch, text: str, arguments: list[str]) -> list[Launch]:
        inner = ParsedInput()
        script = Script(inner, container.env, nesting=self._nesting + 1)
        script.state.set_arguments(arguments)
        script.read(text)
        left_out = [*container.left_out, *(f"its start script's `{name}`" for name in script.other_programs)]
        self._parsed.warnings += inner.warnings
        return [
            dataclasses.replace(
                container,
                words=launch.words,
                env=launch.env,
                program=launch.program,
                image=unknown("") if python_server.IMAGE in container.image else container.image,
                workdir=posixpath.join(container.workdir, launch.folder),
                notes=[*container.notes, *launch.notes],
                left_out=[*left_out, *launch.left_out],
            )
            for launch in inner.launches
        ]

    def _run_step(self, step: syntax.Step) -> Verdict:
        self._line = max(self._line, self._first_line + step.line)
        if step.keyword == "prose":
            if self._parsed.launches:  # prose after a launch starts the next post of a forum thread
                self._flow.state = State()
            return Verdict.YES
        if step.heredoc:
            self._record_heredoc(step.heredoc, step.text)
            return Verdict.YES
        text = START_PROCESS_ASSIGNMENT.sub("", step.text)
        if text.lower().startswith("start-process"):  # -ArgumentList "serve","-m"
            text = re.sub(r"""(["']),\1""", r"\1, \1", text)
        if assignments.apply_text(text, step.style, self.state):
            return Verdict.YES
        verdict = Verdict.YES
        for command in self.state.commands(POWERSHELL_SPLAT.sub(" $", text), step.style):
            verdict = self._run_command(command)
        return verdict

    def _record_heredoc(self, heredoc: pasted.Heredoc, command: str) -> None:
        if not PRINTING_CAT.fullmatch(command):
            text = words.expand_heredoc(heredoc.text, self.state.variables) if heredoc.expands else heredoc.text
            self._parsed.written_files.append(for_display(text))

    def _run_builtin(self, command: list[str]) -> bool:
        """Applies a shell builtin to the state. Returns whether the command was one."""
        state = self.state
        match command:
            case ["cd" | "pushd", *_, target]:
                is_relative = target and not target.startswith(("/", "~"))
                state.folder = posixpath.join(state.folder, target) if is_relative else target
            case ["set", "--", *arguments]:
                state.set_arguments(arguments)
            case ["shift", *count]:
                state.set_arguments(state.arguments[int(count[0]) if re.fullmatch(r"\d", "".join(count)) else 1 :])
            case ["unset", *names]:
                state.variables = {name: value for name, value in state.variables.items() if name not in names}
            case ["exit", *_]:
                state.has_exited = True
            case ["source" | ".", file] if re.search(r"[/.\0].", file) and not TOOL_SETUP_FILE.search(file):
                self._parsed.warnings.append(
                    f"{for_display(file)} was not read. Paste its lines in, if it sets anything."
                )
            case ["alias", definition]:
                self._read_nested(definition.partition("=")[2])
            case ["break", *_]:
                state.has_broken = True
            case ["continue"]:
                state.skips_the_rest = True
            case ["goto" | "GOTO", *_]:
                state.has_jumped = True
            case ["set" | "trap" | "return" | "wait", *_]:
                pass
            case _:
                return False
        return True

    def _find_launch(self, command: list[str]) -> None:
        if container := docker_run.read(command, self.state.variables):
            self.read_container(container)
        elif launch := server_commands.launch_in(command, self.state.environment()):
            self._add(launch)
        elif "nvidia-smi" in command[:2] and re.search(r" (-pl|--power-limit)", " ".join(command)):
            self._parsed.warnings.append("The cards' power limit was left out. Give the host `rig_power_limit`.")
        else:
            self.other_programs.append(for_display(posixpath.basename(command[0])))
            for word in command:  # bash -c, tmux, ssh
                if pasted.SERVER.search(word) and " " in word:
                    self._read_nested(word)

    def _read_nested(self, text: str) -> None:
        if self._nesting < MAX_NESTING:
            self._nesting += 1
            self._flow.run(syntax.parse(text))
            self._nesting -= 1

    def _add(self, launch: Launch) -> None:
        launch.folder = self.state.folder
        launch.position = self._line
        launch.name = self._name or launch.name
        if doubtful := sorted(self.state.doubtful & (self.state.used | launch.env.keys())):
            note = f"Check what comes from {', '.join(doubtful)}: another of the script's branches would change it."
            launch.notes = [*launch.notes, note]
        self._parsed.launches.append(launch)
        self._flow.launches += 1
