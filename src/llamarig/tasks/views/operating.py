"""Status, incidents, client settings and keys."""

import textwrap

from llamarig.tasks import terminal
from llamarig.tasks.visit import Report, services_of


def status(reports: dict[str, Report]) -> None:
    rows = [
        (
            *(host, name, each["state"], _duration(each.get("uptime_seconds")), each["restarts"], each.get("build")),
            each.get("memory_mib")
            and f"{each['memory_mib']:,}" + (f" + {each['gpu_mib']:,} GPU" if each["gpu_mib"] else ""),
            each.get("tokens_per_second") and f"{each['tokens_per_second']:.1f}",
            each.get("draft_acceptance") and f"{each['draft_acceptance']:.0%}",
            each["url"],
        )
        for host, name, each in services_of(reports)
    ]
    terminal.table(("host", "service", "state", "up", "restarts", "build", "MiB", "tokens/s", "drafts", "url"), rows)
    for host, name, each in services_of(reports):
        if remarks := " ".join(filter(None, (each.get("reason"), each["drift"]))):
            terminal.line(remarks, f"{host} {name}: ", "red" if each["state"] in ("failing", "blocked") else "cyan")
    for host in (host for host, report in reports.items() if report["watchdog"] is False):
        terminal.line("The watchdog is not running; `start` or `deploy` brings it back.", f"{host}: ", "red")


def _duration(seconds: int | None) -> str | None:
    if seconds is None:
        return None
    size, unit = next(
        (size, unit)
        for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
        if seconds >= 2 * size or size == 1
    )
    return f"{seconds // size} {unit}"


def incidents(reports: dict[str, Report]) -> None:
    for host, name, each in services_of(reports):
        quiet = "" if each["incidents"] else "It has had no incidents."
        terminal.line(
            " ".join(filter(None, (f"It is {each['state']}.", each["reason"], quiet))), f"{host} {name}: ", "bold"
        )
        for at, incident in enumerate(each["incidents"]):
            repeats = f", {incident['count']} times in a row" * (incident["count"] > 1)
            terminal.line(
                f"\n  {incident['at']}, {incident['build']}, generation {incident['generation']}{repeats}",
                colour="cyan",
            )
            terminal.line(f"  {incident['what']} {incident['cause']}".rstrip())
            if incident["remedy"]:
                terminal.line(f"  What to change: {incident['remedy']}")
            if log := "\n".join(incident["log"].splitlines()[-3 if at else -12 :]):
                terminal.line(textwrap.indent(log, "    | "), colour="dim")


def settings(reports: dict[str, Report]) -> None:
    for _, name, each in services_of(reports):
        terminal.line(
            f"# {name} at {each['url']}, with {each['context'] or 'an unknown number of'} tokens of context per slot",
            colour="bold",
        )
        for warning in each["warnings"]:
            terminal.line(warning, "# warning: ", "cyan")
        terminal.line(f"{each['export']}\n")
        for settings in each["clients"].values():
            terminal.line(f"{settings}\n")
    if not services_of(reports):
        terminal.line("No model is running. Run `deploy`.")


def keys(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        if "key" in report:
            terminal.line(
                f"The key of {report['name']} for {host}. It is not kept, so this is the only time it is shown:",
                stderr=True,
            )
            terminal.line(report["key"])
        elif "revoked" in report:
            terminal.line(f"The key of {report['revoked']} no longer opens {host}.")
        else:
            terminal.table(
                ("name", "added", "requests"), [(name, *each.values()) for name, each in report["keys"].items()]
            )
