"""fit, bench and tune."""

import re

from invoke.context import Context

from llamarig.errors import InputError, suggest
from llamarig.tasks import terminal
from llamarig.tasks.definition import task
from llamarig.tasks.visit import Report, Visit, services_of

BAR_WIDTH = 40
FILLS = "#=+*o%"
SHAPE_HELP = {
    "prompt": "Tokens in each prompt.",
    "tokens": "Tokens in each answer.",
    "repeats": "How often each is measured.",
}
FIT_COLUMNS = ("weights", "kv", "recurrent", "drafter", "projector", "compute", "caches", "host_ram")
BENCH_COLUMNS = {
    "ttft_ms": ("first token ms", ".0f"),
    "prefill_per_second": ("prefill/s", ".0f"),
    "generated_per_second": ("generated/s", ".1f"),
    "draft_acceptance": ("drafts", ".0%"),
    "cache_gain": ("cache gain", ".1f"),
    "watts": ("watts", ".0f"),
}


@task()
def fit(_: Context, host: str = "all", service: str = "", offline: bool = False, json: bool = False) -> None:
    """Predict memory from the models' headers, before anything is downloaded. It exits 1 when one does not fit.

    Example: invoke fit --host spark
    """
    from llamarig.workflows import fit as workflow

    def overfull(report: Report) -> bool:
        return any(each["fits"] is False for each in report["services"].values())

    Visit("fit", host, service, json, offline).report(lambda each: workflow.report(each, service), _show_fit, overfull)


@task(
    dry=False,
    depth="Tokens of context before the prompt; a comma list.",
    concurrency="Requests at once; a comma list.",
    kinds="prose, code, or both with a comma.",
    fill="Also prove that the whole context can be used.",
    compare="Results to plot beside this one: `last`, or JSON files, with commas.",
    **SHAPE_HELP,
)
def bench(
    _: Context,
    host: str = "",
    service: str = "",
    depth: str = "0",
    concurrency: str = "1",
    kinds: str = "prose,code",
    prompt: str = "512",
    tokens: str = "128",
    repeats: str = "3",
    fill: bool = False,
    compare: str = "",
    json: bool = False,
) -> None:
    """Measure a running service, and save the result as JSON and as a page of plots.

    Example: invoke bench --host spark --service qwen3.6-35b --depth 0,32768 --concurrency 1,4
    """
    from llamarig.host.records.measurements import KINDS, Benchmark, Shape
    from llamarig.workflows import bench as workflow

    for kind in set(kinds.split(",")) - set(KINDS):
        raise InputError(f"There is no kind of prompt '{kind}'.", suggest(kind, KINDS))
    sizes = _number("prompt", prompt), _number("tokens", tokens, least=2)
    depths = [_number("depth", each, least=0) for each in depth.split(",")]
    crowds = [_number("concurrency", each, most=256) for each in concurrency.split(",")]
    shapes = [Shape(kind, each, crowd, *sizes) for kind in kinds.split(",") for each in depths for crowd in crowds]
    work, others = (
        Benchmark("", shapes, _number("repeats", repeats), fill),
        list(filter(None, compare.split(","))),
    )
    Visit("bench", host, service, json).report(
        lambda each: workflow.run(each, service, work, others), _show_bench, claim=True
    )


@task(
    dry=False,
    users="How many people use it at once.",
    budget="Seconds to spend, roughly.",
    cache_types="Try other cache types too, though smaller ones cost quality.",
    apply="Write the winner into the inventory.",
    **SHAPE_HELP,
)
def tune(
    _: Context,
    host: str = "",
    service: str = "",
    users: str = "1",
    budget: str = "1800",
    cache_types: bool = False,
    apply: bool = False,
    prompt: str = "512",
    tokens: str = "128",
    repeats: str = "3",
    json: bool = False,
) -> None:
    """Find a service's fastest speculation, slots, batch sizes and threads. It is interrupted meanwhile.

    Example: invoke tune --host spark --service qwen3.6-35b --users 4 --apply
    """
    from llamarig.host.records.measurements import Shape
    from llamarig.workflows.session import Session
    from llamarig.workflows.tune import Tuner

    shape = Shape(
        "prose",
        0,
        _number("users", users, most=256),
        _number("prompt", prompt),
        _number("tokens", tokens, least=2),
    )
    seconds, count = _number("budget", budget), _number("repeats", repeats, least=2)

    def search(session: Session) -> Report:
        if not service and len(session.host.services) != 1:
            raise InputError("`tune` takes one service at a time.", suggest("", session.host.services))
        tuner = Tuner(session, service or next(iter(session.host.services)), shape, count)
        return {"services": {tuner.name: tuner.search(seconds, cache_types, apply)}}

    Visit("tune", host, service, json).report(search, _show_trials, claim=True)


def _number(option: str, text: str, least: int = 1, most: int = 1 << 24) -> int:
    found = re.fullmatch(r"(\d{1,9})([kK]?)", text.strip())
    if not found or not least <= (number := int(found[1]) << (10 if found[2] else 0)) <= most:
        raise InputError(f"--{option} cannot be '{text}'.", f"Give a whole number from {least} to {most}.")
    return number


def _show_fit(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        services = report["services"]
        rows = [
            (
                name,
                *("unknown" if each[f"{part}_mib"] is None else f"{each[f'{part}_mib']:,.0f}" for part in FIT_COLUMNS),
                each["max_ctx"],
                {True: "yes", False: "NO", None: "unknown"}[each["fits"]],
            )
            for name, each in services.items()
        ]
        terminal.table(
            (f"{host}, MiB", *(part.replace("_ram", " RAM") for part in FIT_COLUMNS), "max ctx", "fits"), rows
        )
        for device, use in report["devices"].items():
            _show_bar(device, use)
        for name, each in services.items():
            for text in filter(None, (each["unknown"] and f"Not known: {'; '.join(each['unknown'])}.", each["advice"])):
                terminal.line(text, f"{name}: ", "cyan")
        terminal.line()


def _show_bar(device: str, use: Report) -> None:
    """Alternatives are drawn to the scale of their largest."""
    scale = (
        BAR_WIDTH
        * use["used_mib"]
        / max(use["capacity_mib"], use["used_mib"], 1)
        / max(1, sum(use["services"].values()))
    )
    marks = {name: FILLS[at % len(FILLS)] for at, name in enumerate(use["services"])}
    bar = "".join(marks[name] * round(size * scale) for name, size in use["services"].items())[:BAR_WIDTH]
    legend = "  ".join(f"{mark} {name}" for name, mark in marks.items())
    colour = "red" if use["used_mib"] > use["capacity_mib"] else "green"
    terminal.line(
        f" {use['used_mib']:,} of {use['capacity_mib']:,} MiB  {legend}".rstrip(),
        f"{device:<6} [{bar:.<{BAR_WIDTH}}]",
        colour,
    )


def _show_bench(reports: dict[str, Report]) -> None:
    for host, name, each in services_of(reports):
        terminal.line(f"{host} {name}, {each['build']}", colour="bold")
        rows = [
            (
                row["kind"],
                row["depth"],
                row["concurrency"],
                *(
                    f"{row[key]['mean']:{style}} ± {row[key]['std']:{style}}" if key in row else None
                    for key, (_, style) in BENCH_COLUMNS.items()
                ),
            )
            for row in each["rows"]
        ]
        terminal.table(("prompt", "depth", "at once", *(label for label, _ in BENCH_COLUMNS.values())), rows)
        for row in (row for row in each["rows"] if row["skipped"]):
            terminal.line(
                f"Skipped {row['kind']} at depth {row['depth']}, {row['concurrency']} at once: {row['skipped']}."
            )
        if fill := each["fill"]:
            terminal.line(
                "Filled {tokens} of {context} tokens in each of {slots} slots, in {seconds:.0f} s.".format(**fill)
            )
        terminal.line(f"Saved {each['file']}\nPlots {each['page']}")


def _show_trials(reports: dict[str, Report]) -> None:
    from llamarig.config.editing import flow
    from llamarig.host.records.measurements import spread

    for host, name, each in services_of(reports):
        rows = [
            (
                trial["stage"],
                (trial["skipped"] and "skipped") or "{:.1f} ± {:.1f}".format(*spread(trial["tokens_per_second"])),
                f"{flow(trial['change']) if trial['change'] else 'as it is'}  {trial['skipped']}",
            )
            for trial in each["trials"]
        ]
        terminal.table(("stage", "tokens/s", "settings"), rows)
        if not (winner := each["winner"]):
            terminal.line(f"\nNothing that was tried beats the settings of {name} by more than the noise.")
            continue
        terminal.line(
            f"\n{winner['gain']:.0%} faster for {each['users']} at once. In the entry of {name} on {host}:",
            colour="green",
        )
        for key, value in winner["change"].items():
            terminal.line(f"  {key}: {flow(value)}")
        terminal.line(
            f"Written to {each['applied']}. `deploy` starts it." if each["applied"] else "--apply writes it there."
        )
