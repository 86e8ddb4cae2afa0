"""The state of a script while it is read: its variables, its folder and its control flow."""

import dataclasses
from dataclasses import dataclass, field

from llamarig.importer.shell.words import Style, commands

SERVER_VARIABLE_PREFIXES = ("LLAMA_ARG_", "GGML_", "CUDA_", "HIP_", "HSA_", "ROCR_", "TURBO_", "NVIDIA_")


@dataclass
class State:
    variables: dict[str, list[str]] = field(default_factory=dict)  # an array has several words
    exported: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)  # variables that were expanded
    doubtful: set[str] = field(default_factory=set)  # another branch would have given them other values
    folder: str = ""
    has_exited: bool = False  # by `exit` or `exec`
    skips_the_rest: bool = False  # the rest of the loop's iteration, or of the script, is certainly not run
    has_broken: bool = False  # out of a loop
    has_jumped: bool = False  # by cmd's goto, which is not followed

    @classmethod
    def inheriting(cls, env: dict[str, str]) -> "State":
        return cls({name: [value] for name, value in env.items()}, set(env))

    def copy(self) -> "State":
        return dataclasses.replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            used=set(self.used),
            doubtful=set(self.doubtful),
        )

    def commands(self, text: str, style: Style) -> list[list[str]]:
        return commands(text, self.variables, style, self.used)

    def words(self, text: str, style: Style) -> list[str]:
        return [word for command in self.commands(text, style) for word in command]

    def set_arguments(self, arguments: list[str]) -> None:
        named = {name: value for name, value in self.variables.items() if not name.isdecimal()}
        numbered = {str(number): [word] for number, word in enumerate(arguments, start=1)}
        self.variables = named | numbered | {"@": arguments}

    @property
    def arguments(self) -> list[str]:
        return self.variables.get("@", [])

    def environment(self) -> dict[str, str]:
        """Returns the variables that are meant for the server, even those whose `export` was forgotten."""
        return {name: " ".join(value) for name, value in self.variables.items() if self._is_passed(name)}

    def _is_passed(self, name: str) -> bool:
        if name.startswith(SERVER_VARIABLE_PREFIXES) and (name in self.exported or name.startswith("LLAMA_ARG_")):
            return True
        if name in self.used:  # the command line has its value, so it was exported only out of habit
            return False
        return name in self.exported or name.startswith((*SERVER_VARIABLE_PREFIXES, "LLAMA_"))
