"""Follows a script's branches, loops and functions as the shell would, if the script is run without arguments."""

import re
from collections.abc import Callable, Sequence

from llamarig.common.errors import InputError
from llamarig.importer.shell import conditions, syntax, words
from llamarig.importer.shell.conditions import Verdict
from llamarig.importer.shell.state import State
from llamarig.importer.shell.syntax import Arm, Block, Node, Step

MAX_STEPS = 20_000
MAX_DEPTH = 60
SUCCESSFUL_EXIT = re.compile(r"break|(exit|return)( 0)?")
NAMES_A_MODEL = re.compile(r"gguf|\s-hf\s", re.IGNORECASE)


class Flow:
    """Walks a parsed script. `run_step` applies one plain command to `state`, and returns whether it would succeed."""

    def __init__(self, state: State, run_step: Callable[[Step], Verdict]) -> None:
        self.state = state
        self.tries_every_branch = False
        self.launches = 0  # how many were found so far; `run_step` counts them
        self._run_step = run_step
        self._functions: dict[str, list[Node]] = {}
        self._called: set[str] = set()
        self._call_stack: list[str] = []
        self._chosen_arm: Arm | None = None
        self._steps = 0
        self._depth = 0

    def run_script(self, nodes: list[Node]) -> None:
        """Runs a whole script. If a `case` offers several models, the script is run once for each."""
        start = self.state
        choices: Sequence[Arm | None] = _model_choices(nodes) or (None,)
        for arm in choices:
            self._chosen_arm = arm
            self.state = start.copy()
            self._called = set()
            self.run(nodes)
            self._run_uncalled_functions(nodes)

    def run(self, nodes: Sequence[Node]) -> Verdict:
        self._depth += 1
        verdict = Verdict.YES
        for node in nodes:
            if self.state.skips_the_rest:
                break
            self._count_a_step()
            joiner = (node.head if isinstance(node, Block) else node).joiner
            if not joiner:
                verdict = self._run_node(node)
            elif joiner == "&&":
                verdict = min(verdict, self._run_conditionally(node, verdict))
            else:
                verdict = max(verdict, self._run_conditionally(node, verdict.opposite))
        self._depth -= 1
        return verdict

    def call(self, command: list[str]) -> Verdict | None:
        """Runs the command if it calls one of the script's functions. Returns None for any other, and for recursion."""
        name, *arguments = command
        if name not in self._functions or name in self._call_stack:
            return None
        self._called.add(name)
        self._call_stack.append(name)
        caller_arguments = self.state.arguments
        self.state.set_arguments(arguments)
        self.run(self._functions[name])
        self.state.set_arguments(caller_arguments)
        self._call_stack.pop()
        return Verdict.LIKELY

    def _count_a_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS or self._depth > MAX_DEPTH:
            raise InputError(
                f"The script takes over {MAX_STEPS} steps, or nests over {MAX_DEPTH} deep.",
                "Paste only the part that starts the server.",
            )

    def _run_node(self, node: Node) -> Verdict:
        if isinstance(node, Step):
            return self._run_step(node)
        keyword = node.head.keyword
        if keyword == "function":
            self._functions[node.head.text] = node.arms[0].body
        elif keyword == "case":
            self._run_branches(self._case_arms(node))
        elif keyword == "for":
            self._run_for_loop(node.arms[0])
        elif keyword == "until":
            self._run_branches([(self.run(node.arms[0].test).opposite, node.arms[0].body)])
        else:
            self._run_branches([(self.run(arm.test), arm.body) for arm in node.arms])
        if keyword in ("while", "until"):
            self.state.has_broken = self.state.skips_the_rest = False
        return Verdict.LIKELY

    def _run_conditionally(self, node: Node, chance: Verdict) -> Verdict:
        """Runs the node after && or ||, where `chance` is how likely it is to be reached."""
        before = self.state
        if chance is Verdict.NO and not self.tries_every_branch:
            return Verdict.LIKELY
        before.has_exited = False
        self.state = before.copy()
        verdict = self._run_node(node)
        self._merge_outcomes([(chance, self.state), (chance.opposite, before)], before)
        return verdict

    def _run_branches(self, arms: list[tuple[Verdict, list[Node]]]) -> None:
        """Runs every arm that may be taken, to find the servers that it starts."""
        before = self.state
        launches_before = self.launches
        outcomes = []
        for chance, body in (*arms, (Verdict.YES, [])):
            if chance is Verdict.NO and not self.tries_every_branch:
                continue
            self.state = before.copy()
            self.state.has_exited = False
            self.run(body)
            outcomes.append((chance, self.state))
            if chance is Verdict.YES and not self.tries_every_branch:
                break
        self._merge_outcomes(outcomes, before)
        if len(outcomes) == 1 and outcomes[0][1].has_exited and self.launches > launches_before:
            self.state.skips_the_rest = True  # the rest only runs if this arm is not taken

    def _merge_outcomes(self, outcomes: list[tuple[Verdict, State]], before: State) -> None:
        """Continues with the state of the first likely arm that does not end the script.

        Variables that have another value after another possible arm are marked as doubtful.
        """
        possible = [(chance, state) for chance, state in outcomes if chance is not Verdict.NO and not state.has_exited]
        self.state = next((state for chance, state in possible if chance > 0), possible[0][1] if possible else before)
        if len(possible) > 1:
            self.state.skips_the_rest = False
        for _, other in possible:
            names = self.state.variables.keys() | other.variables.keys()
            self.state.doubtful |= {
                name for name in names if self.state.variables.get(name) != other.variables.get(name)
            }

    def _case_arms(self, block: Block) -> list[tuple[Verdict, list[Node]]]:
        if chosen := next((arm for arm in block.arms if arm is self._chosen_arm), None):
            return [(Verdict.YES, chosen.body)]
        subject = " ".join(self._words(block.head.text))
        return [(self._matches(subject, arm.test[0].text), arm.body) for arm in block.arms]

    def _matches(self, subject: str, patterns: str) -> Verdict:
        if patterns.strip() == "*":
            return Verdict.YES
        return max(conditions.matches(subject, " ".join(self._words(pattern))) for pattern in patterns.split("|"))

    def _run_for_loop(self, loop: Arm) -> None:
        match self._words(loop.test[0].text) if loop.test else []:
            case [name, "in", *items]:
                launches_before = self.launches
                for item in items:
                    self._count_a_step()
                    self.state.variables[name] = [item]
                    self.state.has_broken = False
                    self.run(loop.body)
                    self.state.skips_the_rest = False
                    if self.state.has_broken or (self.launches > launches_before and _ends_on_success(loop.body)):
                        break
                self.state.has_broken = False
            case _:
                self._run_branches([(Verdict.UNLIKELY, loop.body)])

    def _run_uncalled_functions(self, nodes: list[Node]) -> None:
        """Runs the functions that nothing called, such as those of a shell's profile.

        Functions that others call are tried last, by when most of them have been called.
        """
        first_words = {node.text.split()[0] for node in syntax.walk(nodes) if isinstance(node, Step) and node.text}
        end = self.state
        end.skips_the_rest = False
        for name in sorted(self._functions, key=lambda name: name in first_words):
            if name not in self._called:
                self.state = end.copy()
                self.call([name])
        self.state = end

    def _words(self, text: str) -> list[str]:
        return [word for command in words.commands(text, self.state.variables, "sh") for word in command]


def _model_choices(nodes: list[Node]) -> list[Arm]:
    """Returns the arms that name a model, from the first `case` that has several such arms."""
    for node in syntax.walk(nodes):
        if isinstance(node, Block) and node.head.keyword == "case":
            offered = [arm for arm in node.arms if _names_a_model(arm.body)]
            if len(offered) > 1:
                return offered
    return []


def _ends_on_success(loop: list[Node]) -> bool:
    """Returns whether the loop has a `break` or a successful exit, which makes its later iterations only fallbacks."""
    return any(isinstance(node, Step) and SUCCESSFUL_EXIT.fullmatch(node.text) for node in syntax.walk(loop))


def _names_a_model(nodes: list[Node]) -> bool:
    steps = [node for node in syntax.walk(nodes) if isinstance(node, Step)]
    return any(NAMES_A_MODEL.search(step.text) for step in steps if not step.text.startswith(("echo", "printf")))
