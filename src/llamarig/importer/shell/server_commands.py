"""Recognises the commands that start a server."""

import posixpath
import re

from llamarig.config import flags
from llamarig.importer import containers, python_server
from llamarig.importer.records import SINGLE_BINARY, Launch, has_unknown
from llamarig.importer.shell import assignments
from llamarig.protocol.foreign import SERVE_COMMANDS

PROGRAM = re.compile(r"(?:.*[/\\])?(?:[\w.-]*llama[-_]server[\w.-]*|(?<=[/\\])server(?:\.exe)?)", re.IGNORECASE)
MODEL_FLAGS = ("-m", "--model", "-hf", "--hf-repo")
TUNING_WRAPPERS = ("taskset", "numactl", "nice", "chrt", "ionice")
WRAPPERS = (*TUNING_WRAPPERS, "exec", "env", "sudo", "nohup", "setsid", "stdbuf", "systemd-run", "screen", "tmux")


def launch_in(command: list[str], env: dict[str, str]) -> Launch | None:
    """Returns the launch if the command starts a server, or consists only of a server's flags."""
    if python_server.MODULE in command:
        arguments = command[command.index(python_server.MODULE) + 1 :]
        return python_server.as_llama_server(Launch([], env), arguments)
    if other := containers.find_other_server(command):
        index, program = other
        before, arguments = command[:index], command[index:]
    elif (position := _server_position(command)) is not None:
        before, program, arguments = command[:position], command[position], _arguments(command, position)
    elif not any(word in MODEL_FLAGS for word in command):
        return None
    elif flags.is_flag(command[0]):  # only the flags were pasted
        before, program, arguments = [], "", command
    else:
        return None
    launch = Launch(arguments, env, program)
    for word in before:
        if assigned := assignments.ASSIGNMENT.fullmatch(word):
            launch.env[assigned["name"]] = assigned["value"]
        elif (wrapper := posixpath.basename(word)) in TUNING_WRAPPERS:
            launch.notes.append(f"`{wrapper}` was left out. llama-server's own cpu-range, numa and prio do the same.")
    return launch


def _arguments(command: list[str], program_index: int) -> list[str]:
    """Returns the words after the program, without the `serve` of `llama serve`."""
    rest = command[program_index + 1 :]
    return rest[1:] if rest and rest[0] in SERVE_COMMANDS else rest


def _server_position(command: list[str]) -> int | None:
    """Returns the index of the server's program, if the command starts it and does not only mention it.

    It counts as started if it is followed by a flag, by an unknown value or by nothing.
    """
    for index, word in enumerate(command):
        following = command[index + 1] if index + 1 < len(command) else ""
        if assignments.ASSIGNMENT.fullmatch(word):
            continue
        if following in SERVE_COMMANDS:
            is_a_server = _is_the_single_binary(command, index)
        else:
            is_a_server = bool(PROGRAM.fullmatch(word))
        if is_a_server and all(flags.is_flag(first) or has_unknown(first) for first in _arguments(command, index)[:1]):
            return index
    if any(word in MODEL_FLAGS for word in command):  # exec $SERVER -m model.gguf
        first_flag = next(position for position, word in enumerate(command) if flags.is_flag(word))
        if first_flag and command[first_flag - 1].endswith("\0") and not containers.runs_another_tool(command):
            return first_flag - 1
    return None


def _is_the_single_binary(command: list[str], index: int) -> bool:
    """Returns whether the word before `serve` is upstream's binary. A bare `llama` may be prose or a flag's value."""
    word = command[index]
    names_a_model = any(arg in MODEL_FLAGS for arg in command[index:])
    if not SINGLE_BINARY.fullmatch(word):
        return word.endswith("\0") and names_a_model  # $LLAMA serve -m model.gguf
    before = [arg for arg in command[:index] if not assignments.ASSIGNMENT.fullmatch(arg)]
    if word != "llama" or not before or posixpath.basename(before[0]) in WRAPPERS:
        return True
    return names_a_model and not flags.is_flag(before[-1])
