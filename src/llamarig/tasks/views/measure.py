"""Prints the reports of fit, bench and tune."""

import itertools
import shlex

from llamarig.config.editing import flow
from llamarig.protocol.measurements import mean_and_stdev
from llamarig.protocol.reports import ByService
from llamarig.protocol.reports.measure import (
    BenchRow,
    BenchRun,
    DeviceUse,
    Figure,
    Fit,
    ModelFit,
    ServiceFit,
    Tuning,
    Variant,
)
from llamarig.tasks import terminal
from llamarig.tasks.views import all_services

BAR_WIDTH = 40
FILLS = "#=+*o%"
FIT_COLUMNS = ("weights", "kv", "recurrent", "drafter", "projector", "compute", "caches", "host RAM")
BENCH_COLUMNS = ("first token ms", "prefill/s", "generated/s", "drafts", "cache gain", "watts")


def fit(reports: dict[str, Fit]) -> None:
    for host, report in reports.items():
        header = (f"{host}, MiB", *FIT_COLUMNS, "ctx", "max ctx", "fits")
        terminal.table(header, [_fit_row(name, service) for name, service in report.services.items()])
        for device, use in report.devices.items():
            _show_device(device, use)
        for name, service in report.services.items():
            if service.unknown:
                terminal.line(f"Not known: {'; '.join(service.unknown)}.", f"{name}: ", "cyan")
            if service.advice:
                terminal.line(service.advice, f"{name}: ", "cyan")
        terminal.line()


def quants(reports: dict[str, ModelFit]) -> None:
    for host, report in reports.items():
        rows = [
            (
                name,
                None if quant.size_mib is None else f"{quant.size_mib / 1024:.1f}",
                _context(quant.max_ctx),
                _context(quant.max_ctx_alone),
                "best" if name == report.best else "",
            )
            for name, quant in report.quants.items()
        ]
        terminal.table((host, "GiB", "max ctx now", "max ctx alone", ""), rows)
        for remark in dict.fromkeys(remark for quant in report.quants.values() for remark in quant.unknown):
            terminal.line(remark, colour="cyan")
        if report.best:
            terminal.line(f"To serve the best: llamarig try {shlex.quote(report.best)} --host {host}")
        elif all(quant.max_ctx == 0 for quant in report.quants.values()):
            terminal.line("None fits whole in the memory that is free now.")
        terminal.line()


def bench(reports: dict[str, ByService[BenchRun]]) -> None:
    for host, name, run in all_services(reports):
        terminal.line(f"{host} {name}, {run.build}", colour="bold")
        terminal.table(("prompt", "depth", "at once", *BENCH_COLUMNS), [_bench_row(row) for row in run.rows])
        for row in run.rows:
            if row.skipped:
                terminal.line(f"Skipped {row.kind} at depth {row.depth}, {row.concurrency} at once: {row.skipped}.")
        if fill := run.fill:
            terminal.line(
                f"Filled {fill.tokens} of {fill.context} tokens in each of {fill.slots} slots, in {fill.seconds:.0f} s."
            )
        terminal.line(f"Saved {run.file}\nPlots {run.page}")


def trials(reports: dict[str, ByService[Tuning]]) -> None:
    for host, name, tuning in all_services(reports):
        rows = []
        for _, stage in itertools.groupby(tuning.trials, key=lambda variant: variant.stage):
            baseline, *others = stage
            rows += [_variant_row(variant, baseline) for variant in (baseline, *others)]
        terminal.table(("stage", "tokens/s", "settings"), rows)
        if not tuning.winner:
            terminal.line(f"\nNothing that was tried beats the settings of {name} by more than the noise.")
            continue
        gain = f"{tuning.winner.gain:.0%} faster for {tuning.users} at once."
        terminal.line(f"\n{gain} In the entry of {name} on {host}:", colour="green")
        for key, value in tuning.winner.change.items():
            terminal.line(f"  {key}: {flow(value)}")
        if tuning.applied:
            terminal.line(f"Written to {tuning.applied}. `deploy` starts it.")
        else:
            terminal.line("--apply writes it there.")


def _fit_row(name: str, service: ServiceFit) -> list[object]:
    sizes = (
        service.weights_mib,
        service.kv_mib,
        service.recurrent_mib,
        service.drafter_mib,
        service.projector_mib,
        service.compute_mib,
        service.caches_mib,
        service.host_ram_mib,
    )
    cells = ["unknown" if size is None else f"{size:,.0f}" for size in sizes]
    return [name, *cells, service.ctx, service.max_ctx, _verdict(service)]


def _context(tokens: int | None) -> str:
    if tokens is None:
        return "unknown"
    return str(tokens) if tokens else "does not fit"


def _verdict(service: ServiceFit) -> str:
    if service.fits is None:
        return "unknown" if service.unknown else "maybe"
    if not service.fits:
        return "NO"
    return "partly" if service.gpu_share is not None and service.gpu_share < 1 else "yes"


def _show_device(device: str, use: DeviceUse) -> None:
    """Prints a device's memory as a bar. Alternatives are scaled so that together they take as much as the largest."""
    filled = BAR_WIDTH * min(1, use.used_mib / max(use.capacity_mib, 1))
    scale = filled / max(1, sum(use.services.values()))
    marks = dict(zip(use.services, itertools.cycle(FILLS)))
    bar = "".join(marks[name] * round(size * scale) for name, size in use.services.items())[:BAR_WIDTH]
    legend = "  ".join(f"{mark} {name}" for name, mark in marks.items())
    margin = f", of which {use.margin_mib} are a margin" if use.margin_mib else ""
    terminal.line(
        f" {use.used_mib:,} of {use.capacity_mib:,} MiB{margin}  {legend}".rstrip(),
        f"{device:<6} [{bar.ljust(BAR_WIDTH, '.')}]",
        "red" if use.used_mib > use.capacity_mib else "green",
    )
    for program, mib in use.others.items():
        terminal.line(f"{'':<6} {mib:,} MiB more are held by {program}")


def _bench_row(row: BenchRow) -> list[object]:
    return [
        row.kind,
        row.depth,
        row.concurrency,
        _cell(row.ttft_ms, ".0f"),
        _cell(row.prefill_per_second, ".0f"),
        _cell(row.generated_per_second, ".1f"),
        _cell(row.draft_acceptance, ".0%"),
        _cell(row.cache_gain, ".1f"),
        _cell(row.watts, ".0f"),
    ]


def _cell(figure: Figure | None, style: str) -> str | None:
    return f"{figure.mean:{style}} ± {figure.std:{style}}" if figure else None


def _variant_row(variant: Variant, baseline: Variant) -> tuple[str, str, str]:
    """Returns a variant's row. `baseline` is the first variant of its stage, which the others must beat."""
    args = variant.change.get("args", {})
    base = baseline.change.get("args", {})
    if changed := {flag: value for flag, value in args.items() if flag not in base or base[flag] != value}:
        label = flow(changed)
    else:
        label = "the best so far" if args else "as it is"
    if variant.skipped:
        return variant.stage, "skipped", f"{label}  {variant.skipped}"
    mean, deviation = mean_and_stdev(variant.tokens_per_second)
    return variant.stage, f"{mean:.1f} ± {deviation:.1f}", label
