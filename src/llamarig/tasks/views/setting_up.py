"""A machine, the roles that fit it, and the doctor's findings."""

from typing import TYPE_CHECKING

from llamarig.tasks import terminal
from llamarig.tasks.visit import Report

if TYPE_CHECKING:
    from llamarig.protocol.facts import Gpu


def _memory(gpu: "Gpu") -> str:
    return f"{gpu.total_mib:,} MiB" if gpu.total_mib else "shared memory" if gpu.shares_memory else "memory unknown"


def _machine(report: Report) -> str:
    gpus = [f"{gpu.name} (sm_{gpu.capability}, {_memory(gpu)})" for gpu in report["gpus"]]
    return ", ".join([report["cpu"], f"{report['memory_mib']:,} MiB", *(gpus or ["no NVIDIA GPU"])])


def proposals(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        terminal.line(_machine(report), f"{host}: ", "bold")
        verdicts = {True: "yes", None: "unknown", False: "no"}
        ranked = sorted(report["roles"].items(), key=lambda item: list(verdicts).index(item[1]["fits"]))
        terminal.table(
            ("role", "fits", ""),
            [(name, verdicts[each["fits"]], each["why"] or each["description"]) for name, each in ranked],
        )
        if ranked and ranked[0][1]["fits"]:
            terminal.line(f"\nTo serve one, write this under {host} in inventory/hosts.yml, and deploy:")
            terminal.line(f"  rig_services:\n    chat: {{role: {ranked[0][0]}, port: 8080}}")


def findings(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        toolkits = "".join(f", CUDA {toolkit.version} at {toolkit.root}" for toolkit in report["toolkits"])
        terminal.line(
            _machine(report) + (report["driver"] and f", driver {report['driver']}") + toolkits, f"{host}: ", "bold"
        )
        for finding in report["findings"]:
            terminal.line(
                f"{finding['what']} {finding['remedy']}",
                f"  {finding['level']}: ",
                "red" if finding["level"] == "problem" else "cyan",
            )
        if not report["findings"]:
            terminal.line("  All is well.", colour="green")
