"""Memory, measurements and trials."""

from llamarig.tasks import terminal
from llamarig.tasks.visit import Report, services_of

BAR_WIDTH = 40
FILLS = "#=+*o%"
FIT_COLUMNS = ("weights", "kv", "recurrent", "drafter", "projector", "compute", "caches", "host_ram")
BENCH_COLUMNS = {
    "ttft_ms": ("first token ms", ".0f"),
    "prefill_per_second": ("prefill/s", ".0f"),
    "generated_per_second": ("generated/s", ".1f"),
    "draft_acceptance": ("drafts", ".0%"),
    "cache_gain": ("cache gain", ".1f"),
    "watts": ("watts", ".0f"),
}


def fit(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        services = report["services"]
        header = (f"{host}, MiB", *(part.replace("_ram", " RAM") for part in FIT_COLUMNS), "ctx", "max ctx", "fits")
        terminal.table(header, [_fit_row(name, each) for name, each in services.items()])
        for device, use in report["devices"].items():
            _bar(device, use)
        for name, each in services.items():
            for text in filter(None, (each["unknown"] and f"Not known: {'; '.join(each['unknown'])}.", each["advice"])):
                terminal.line(text, f"{name}: ", "cyan")
        terminal.line()


def _fit_row(name: str, figures: Report) -> list[object]:
    sizes = [figures[f"{part}_mib"] for part in FIT_COLUMNS]
    verdict = {True: "yes", False: "NO", None: "unknown" if figures["unknown"] else "maybe"}[figures["fits"]]
    if figures["fits"] and (figures["gpu_share"] or 1) < 1:
        verdict = "partly"
    return [
        name,
        *("unknown" if size is None else f"{size:,.0f}" for size in sizes),
        figures["ctx"],
        figures["max_ctx"],
        verdict,
    ]


def _bar(device: str, use: Report) -> None:
    """Alternatives are drawn to the scale of their largest."""
    filled = BAR_WIDTH * min(1, use["used_mib"] / max(use["capacity_mib"], 1))
    scale = filled / max(1, sum(use["services"].values()))
    marks = {name: FILLS[at % len(FILLS)] for at, name in enumerate(use["services"])}
    bar = "".join(marks[name] * round(size * scale) for name, size in use["services"].items())[:BAR_WIDTH]
    legend = "  ".join(f"{mark} {name}" for name, mark in marks.items())
    colour = "red" if use["used_mib"] > use["capacity_mib"] else "green"
    terminal.line(
        f" {use['used_mib']:,} of {use['capacity_mib']:,} MiB  {legend}".rstrip(),
        f"{device:<6} [{bar:.<{BAR_WIDTH}}]",
        colour,
    )
    for program, mib in use["others"].items():
        terminal.line(f"{'':<6} {mib:,} MiB more are held by {program}")


def bench(reports: dict[str, Report]) -> None:
    for host, name, each in services_of(reports):
        terminal.line(f"{host} {name}, {each['build']}", colour="bold")
        header = ("prompt", "depth", "at once", *(label for label, _ in BENCH_COLUMNS.values()))
        terminal.table(header, [_bench_row(row) for row in each["rows"]])
        for row in (row for row in each["rows"] if row["skipped"]):
            terminal.line(
                f"Skipped {row['kind']} at depth {row['depth']}, {row['concurrency']} at once: {row['skipped']}."
            )
        if fill := each["fill"]:
            terminal.line(
                "Filled {tokens} of {context} tokens in each of {slots} slots, in {seconds:.0f} s.".format(**fill)
            )
        terminal.line(f"Saved {each['file']}\nPlots {each['page']}")


def _bench_row(row: Report) -> list[object]:
    cells = [row["kind"], row["depth"], row["concurrency"]]
    for key, (_, style) in BENCH_COLUMNS.items():
        cells.append(f"{row[key]['mean']:{style}} ± {row[key]['std']:{style}}" if key in row else None)
    return cells


def trials(reports: dict[str, Report]) -> None:
    from llamarig.config.editing import flow
    from llamarig.protocol.measurements import spread

    for host, name, each in services_of(reports):
        rows, stage, holder = [], "", Report()
        for trial in each["trials"]:  # the first of a stage is the one to beat
            settings = trial["change"].get("args", {})
            stage, holder = trial["stage"], holder if trial["stage"] == stage else settings
            own = {flag: value for flag, value in settings.items() if flag not in holder or holder[flag] != value}
            speed = "skipped" if trial["skipped"] else "{:.1f} ± {:.1f}".format(*spread(trial["tokens_per_second"]))
            label = flow(own) if own else "the best so far" if settings else "as it is"
            rows.append((stage, speed, f"{label}  {trial['skipped']}"))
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
