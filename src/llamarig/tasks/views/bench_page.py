"""Renders results of `bench` as one HTML page, with no script and nothing to fetch."""

import shlex
from html import escape

from llamarig.protocol.reports.measure import BenchRun, Figure

METRICS = {
    "generated_per_second": "Generation, tokens/s",
    "prefill_per_second": "Prefill, tokens/s",
    "ttft_ms": "Time to first token, ms",
    "draft_acceptance": "Draft acceptance",
    "cache_gain": "Prefix-cache gain, times",
    "watts": "GPU power, W",
}
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # distinct with colour blindness too
LABEL_WIDTH, LONGEST_BAR, ROW_HEIGHT = 210, 330, 16

PAGE = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }}
body {{ max-width: 1400px; margin: 2em auto; padding: 0 1em }}
main {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 560px), 1fr)); gap: 0 2em }}
svg {{ max-width: 660px; font-size: 12px; fill: currentColor }} code {{ overflow-wrap: anywhere; font-size: 12px }}
</style>
<h1>{title}</h1>
{runs}
<p>Bars are means over the repeats, and whiskers one standard deviation. Rates are of all requests together.</p>
<main>{plots}</main></html>
"""


def render(runs: list[BenchRun]) -> str:
    title = escape(f"{runs[-1].service} on {runs[-1].host}")
    legend = [_legend(run, _colour(index)) for index, run in enumerate(runs)]
    plots = [_plot(heading, metric, runs) for metric, heading in METRICS.items()]
    return PAGE.format(title=title, runs="\n".join(legend), plots="\n".join(plots))


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _legend(run: BenchRun, colour: str) -> str:
    hardware = run.hardware
    machine = ", ".join([*hardware.gpus, f"{hardware.cores} {hardware.cpu} cores", f"{hardware.memory_mib} MiB"])
    summary = escape(f"{run.at}: {run.service} on {run.host}, {run.build} ({machine})")
    command = escape(shlex.join(run.argv))
    swatch = f'<span style="color:{colour}">&#9632;</span>'
    return f"<details><summary>{swatch} {summary}</summary><code>{command}</code></details>"


def _plot(title: str, metric: str, runs: list[BenchRun]) -> str:
    groups: dict[str, list[tuple[str, Figure]]] = {}  # by label: the bars, each with its colour
    for index, run in enumerate(runs):
        for row in run.rows:
            if figure := getattr(row, metric):
                label = f"{row.kind}, {row.depth}+{row.prompt} tokens, {row.concurrency} at once"
                groups.setdefault(label, []).append((_colour(index), figure))
    if not groups:
        return ""
    largest = max(figure.mean + figure.std for bars in groups.values() for _, figure in bars)
    scale = LONGEST_BAR / (largest or 1)
    parts = []
    y = 0
    for label, bars in groups.items():
        parts.append(f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{escape(label)}</text>')
        for colour, figure in bars:
            parts.append(_bar(figure, colour, y, scale))
            y += ROW_HEIGHT
        y += ROW_HEIGHT // 2
    picture = f'<svg role="img" aria-label="{title}" viewBox="0 0 660 {y}">{"".join(parts)}</svg>'
    return f"<section><h2>{title}</h2>{picture}</section>"


def _bar(figure: Figure, colour: str, y: int, scale: float) -> str:
    """Returns the SVG of one bar, with its whisker and its number."""
    low = LABEL_WIDTH + max(0, figure.mean - figure.std) * scale
    high = LABEL_WIDTH + (figure.mean + figure.std) * scale
    digits = _decimals(figure.mean)
    return (
        f'<rect x="{LABEL_WIDTH}" y="{y}" width="{figure.mean * scale:.1f}" height="{ROW_HEIGHT - 2}" fill="{colour}"/>'
        f'<path d="M{low:.1f} {y + 7}H{high:.1f}" stroke="currentColor"/>'
        f'<text x="{high + 6:.1f}" y="{y + 12}">{figure.mean:,.{digits}f} &#177; {figure.std:,.{digits}f}</text>'
    )


def _decimals(value: float) -> int:
    if value >= 100:
        return 0
    return 1 if value >= 2 else 2
