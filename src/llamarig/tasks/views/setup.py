"""Prints a machine's hardware, the roles that fit it, the doctor's findings, and the catalogue."""

from llamarig.protocol.cards import Gpu
from llamarig.protocol.reports.setup import DoctorReport, Listing, Machine, Proposals
from llamarig.tasks import terminal

VERDICTS = {True: "yes", None: "unknown", False: "no"}  # in the order in which roles are listed


def proposals(reports: dict[str, Proposals]) -> None:
    for host, report in reports.items():
        terminal.line(", ".join(_hardware(report)), f"{host}: ", "bold")
        rows = [
            (name, verdict, role.why or role.description)
            for fits, verdict in VERDICTS.items()
            for name, role in report.roles.items()
            if role.fits is fits
        ]
        terminal.table(("role", "fits", ""), rows)
        if fitting := [name for name, role in report.roles.items() if role.fits]:
            terminal.line(f"\nTo serve one, add this to the variables of {host}, and deploy:")
            terminal.line(f"  rig_services:\n    chat: {{role: {fitting[0]}, port: 8080}}")


def findings(reports: dict[str, DoctorReport]) -> None:
    for host, report in reports.items():
        details = _hardware(report)
        if report.driver:
            details.append(f"driver {report.driver}")
        details += [f"CUDA {toolkit.version} at {toolkit.root}" for toolkit in report.toolkits]
        terminal.line(", ".join(details), f"{host}: ", "bold")
        for finding in report.findings:
            colour = "red" if finding.level == "problem" else "cyan"
            terminal.line(f"{finding.what} {finding.remedy}", f"  {finding.level}: ", colour)
        if not report.findings:
            terminal.line("  All is well.", colour="green")
        if report.report:
            terminal.line(f"  Wrote {report.report}. It has no secrets that llamarig knows of, but names and paths.")


def catalogue(listing: Listing) -> None:
    terminal.table(("role", "description"), [(name, role.description) for name, role in listing.roles.items()])
    terminal.line()
    engines = [(name, engine.ref, engine.description) for name, engine in listing.engines.items()]
    terminal.table(("engine", "ref", "description"), engines)


def _hardware(machine: Machine) -> list[str]:
    gpus = [f"{gpu.name} (sm_{gpu.capability}, {_memory(gpu)})" for gpu in machine.gpus]
    gpus += [f"{gpu.name} ({_memory(gpu)})" for gpu in machine.amd_gpus]
    return [machine.cpu, f"{machine.memory_mib:,} MiB", *(gpus or ["no NVIDIA GPU"])]


def _memory(gpu: Gpu) -> str:
    if gpu.total_mib:
        return f"{gpu.total_mib:,} MiB"
    return "shared memory" if gpu.shares_memory else "memory unknown"
