"""Reads how a script's git, gh and cmake commands build the engine."""

import itertools
import re

from llamarig.importer.records import Build

CMAKE_OPTION = re.compile(r"-D(?P<name>\w+)(?::\w+)?=(?P<value>.*)", re.DOTALL)
PULL_REQUEST = re.compile(r"(?:refs/)?(?P<ref>pull/\d+/head)(?::(?P<branch>\S+))?")


def is_part_of_a_build(command: list[str]) -> bool:
    return bool({"git", "gh", "cmake"} & set(command[:4]))  # sudo or a variable may come first


class Builds:
    def __init__(self, builds: list[Build]) -> None:
        self._builds = builds
        self._pulls: dict[str, str] = {}  # local branch -> the pull request that it was fetched from

    def record(self, command: list[str], line: int) -> None:
        """Updates the builds from one git, gh or cmake command."""
        operands = [word for word in command if not word.startswith("-")]
        url = next((word for word in command if re.match(r"https?://|git@", word)), "")
        if "clone" in operands and url:
            self._builds.append(Build(url, ref=_branch(command), position=line))
        elif "fetch" in operands or "pull" in operands:
            for word in operands:
                if pull := PULL_REQUEST.fullmatch(word):
                    self._pulls[pull["branch"] or "FETCH_HEAD"] = pull["ref"]
        elif options := _cmake_options(command):
            self._current(line).cmake = options
        elif {"checkout", "switch", "reset"} & set(operands[:-1]):
            target = operands[-1]
            if "pr" in operands:  # gh pr checkout 123
                self._current(line).ref = f"pull/{target}/head"
            else:
                self._current(line).ref = self._pulls.get(target, target.removeprefix("origin/"))

    def _current(self, line: int) -> Build:
        """Returns the build that a command on this line belongs to. Once cmake has configured one, a new one begins."""
        if not self._builds or self._builds[-1].cmake:
            self._builds.append(Build())
        self._builds[-1].position = line
        return self._builds[-1]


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
