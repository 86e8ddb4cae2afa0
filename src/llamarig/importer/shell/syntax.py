"""Parses a script into commands, branches, loops and functions. What does not parse is read line by line."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from llamarig.common.errors import InputError
from llamarig.importer.shell import pasted, words
from llamarig.importer.shell.words import Style

MAX_DEPTH = 30
KEYWORD = re.compile(r"(?P<keyword>if|then|elif|else|fi|for|while|until|do|done|esac|[{}])(?![^\s;&|<>])")
CASE = re.compile(r"case\s+(?P<text>.+?)\s+in(?!\S)")
PATTERN = re.compile(r"\(?(?P<text>[^()]+)\)")
FUNCTION = re.compile(r"(?:function\s+|(?=[\w.:-]+\s*\(\)))(?P<text>[\w.:-]+)\s*(?:\(\))?\s*(?=\{|$)")
SUBSHELL = re.compile(r"\((?!\()")
CMD_SET = re.compile(r'@?set\s+"?\w+=', re.IGNORECASE)  # cmd's `set` takes the rest of the line, even a ;


@dataclass
class Step:
    """One plain command, or one keyword."""

    text: str = ""
    keyword: str = ""
    line: int = 0
    style: Style = "sh"
    joiner: str = ""  # the && or || before it
    heredoc: pasted.Heredoc | None = None


@dataclass
class Arm:
    test: list[Step]  # the condition of an `if` or a loop, or the patterns of a `case`; empty for `else`
    body: list["Node"]


@dataclass
class Block:
    head: Step  # its keyword is if, case, for, while, until, function or {
    arms: list[Arm] = field(default_factory=list)


Node = Step | Block


def parse(text: str) -> list[Node]:
    steps = _steps(pasted.statements(text))
    if text.startswith("#!"):  # a script file, so prose in it does not start another forum post
        steps = (step for step in steps if step.keyword != "prose")
    return _Parser(steps).body(until=())


def parse_line(text: str, style: Style) -> list[Node]:
    return _Parser(_steps(iter([pasted.Statement(0, text, style)]))).body(until=())


def walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Block):
            for arm in node.arms:
                yield from walk(arm.body)


def _steps(statements: Iterator[pasted.Statement]) -> Iterator[Step]:
    expects_pattern = False
    joiner = ""
    for line, text, style, heredoc in statements:
        if pasted.is_prose(text):
            yield Step(keyword="prose")
        while (text := text.strip()) and not pasted.is_comment(text):
            step, separator, text = _first_step(text, style, expects_pattern)
            step.line, step.style, step.joiner = line, style, joiner
            step.heredoc = heredoc if "<<" in step.text else None
            if step.keyword or step.text:
                yield step
                expects_pattern = step.keyword == "case"
            if separator == ";;":
                yield Step(keyword=";;")
                expects_pattern = True
            joiner = separator if separator in ("&&", "||") else ""


def _first_step(text: str, style: Style, expects_pattern: bool) -> tuple[Step, str, str]:
    """Returns the text's first step, the separator after it, and the rest of the text."""
    if match := KEYWORD.match(text):
        return Step(keyword=match["keyword"]), "", text[match.end() :]
    openings = {"pattern": PATTERN} if expects_pattern else {"case": CASE, "function": FUNCTION}
    for keyword, pattern in openings.items():
        if match := pattern.match(text):
            return Step(match["text"], keyword), "", text[match.end() :]
    if CMD_SET.match(text):
        return Step(text), "", ""
    command, separator, rest = words.first_command(text.removeprefix("(") if SUBSHELL.match(text) else text, style)
    return Step(command), separator, rest


class _Parser:
    def __init__(self, steps: Iterator[Step]) -> None:
        self._rest = collections.deque(steps)
        self._depth = 0

    def body(self, until: tuple[str, ...]) -> list[Node]:
        """Parses nodes up to one of the keywords in `until`. A closing keyword that closes nothing is skipped."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"The script nests over {MAX_DEPTH} deep.", "Paste only the part that starts the server.")
        nodes: list[Node] = []
        while self._rest and self._rest[0].keyword not in until:
            nodes += self._nodes(self._rest.popleft())
        self._depth -= 1
        return nodes

    def _nodes(self, step: Step) -> list[Node]:
        if step.keyword in ("if", "for", "while", "until"):
            test = self._commands()
            if not self._accept("then" if step.keyword == "if" else "do"):  # a sentence, or another language
                return list(test)
            return [Block(step, self._branches(test) if step.keyword == "if" else [Arm(test, self._up_to("done"))])]
        if step.keyword == "case":
            return [Block(step, self._cases())]
        if step.keyword == "{" or (step.keyword == "function" and self._accept("{")):
            return [Block(step, [Arm([], self._up_to("}"))])]
        return [step] if step.keyword in ("", "prose") else []

    def _branches(self, test: list[Step]) -> list[Arm]:
        arms = [Arm(test, self.body(until=("elif", "else", "fi")))]
        while self._accept("elif"):
            test = self._commands()
            arms.append(Arm(test, self.body(until=("elif", "else", "fi"))))
        if self._accept("else"):
            arms.append(Arm([], self.body(until=("fi",))))
        self._accept("fi")
        return arms

    def _cases(self) -> list[Arm]:
        arms = []
        while self._rest and self._rest[0].keyword == "pattern":
            pattern = self._rest.popleft()
            arms.append(Arm([pattern], self.body(until=(";;", "esac"))))
            self._accept(";;")
        self._accept("esac")
        return arms

    def _up_to(self, keyword: str) -> list[Node]:
        nodes = self.body(until=(keyword,))
        self._accept(keyword)
        return nodes

    def _commands(self) -> list[Step]:
        steps = []
        while self._rest and not self._rest[0].keyword:
            steps.append(self._rest.popleft())
        return steps

    def _accept(self, keyword: str) -> bool:
        """Consumes the next step if it is this keyword. Returns whether it was."""
        is_next = bool(self._rest) and self._rest[0].keyword == keyword
        if is_next:
            self._rest.popleft()
        return is_next
