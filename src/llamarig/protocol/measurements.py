"""What `bench` and `tune` ask a host to measure, and what comes back."""

from dataclasses import dataclass, field

from llamarig.protocol.spec import Spec

KINDS = ("prose", "code")


@dataclass(frozen=True)
class Shape:
    """The kind, the sizes and the concurrency of a benchmark's requests."""

    kind: str = "prose"
    depth: int = 0  # tokens of context before the prompt
    concurrency: int = 1
    prompt: int = 512
    output: int = 128


@dataclass
class Row:
    """One shape's samples, a value for each repeat."""

    shape: Shape
    samples: dict[str, list[float]] = field(default_factory=dict)
    skipped: str = ""


@dataclass(frozen=True)
class Fill:
    slots: int
    tokens: int  # in each
    context: int
    seconds: float


@dataclass
class Measured:
    rows: list[Row] = field(default_factory=list)
    fill: Fill | None = None


@dataclass(frozen=True)
class Benchmark:
    service: str
    shapes: list[Shape]
    repeats: int
    fill: bool = False


@dataclass(frozen=True)
class Contest:
    """Variants of one service, each started, gated and measured in turn. None of them is kept."""

    variants: list[Spec]
    shape: Shape
    repeats: int
    seconds: float  # the time limit; after the first two, no variant is begun that could not end within it


def mean_and_stdev(values: list[float]) -> tuple[float, float]:
    """Returns the mean and the standard deviation."""
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / max(1, len(values) - 1)
    return mean, variance**0.5
