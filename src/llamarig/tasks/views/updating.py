"""What is new, and the generations."""

from llamarig.tasks import terminal
from llamarig.tasks.visit import Report, services_of


def news(reports: dict[str, Report]) -> None:
    for host, name, each in services_of(reports):
        terminal.line(
            "outdated" if each["outdated"] else "up to date",
            f"{host} {name}: ",
            "yellow" if each["outdated"] else "green",
        )
        engine = each["engine"] or {}
        for part in (part for part in (engine, *each["models"].values()) if part.get("outdated")):
            commits = f", {part['commits']} new commit{'s' * (part['commits'] != 1)}" if "commits" in part else ""
            old, new = (
                part[key].removeprefix("sha256:")[: None if " " in part[key] else 10] for key in ("current", "latest")
            )
            terminal.line(
                f"  {part['name']}: {old} -> {new}{commits}{', after a force-push' * part.get('rewritten', False)}"
            )
            for subject in part.get("subjects", []):
                terminal.line(f"    {subject}", colour="dim")
        if engine.get("tags"):
            terminal.line(f"  newer tags: {', '.join(engine['tags'])}")
        if engine.get("rejected"):
            terminal.line(f"  The newest was rejected: {engine['rejected']}", colour="red")


def history(reports: dict[str, Report]) -> None:
    from llamarig.protocol.state import Figures

    for host, name, each in services_of(reports):
        terminal.line(f"{host} {name}", colour="bold")
        for at, generation in enumerate(each["generations"]):
            mark = " (current)" if not at else " (rollback goes here)" * (generation["number"] == each["rollback_to"])
            what = f"{generation['at']}, {generation['reason']} by {generation['by']}, {generation['build']}{mark}"
            terminal.line(what, f"  {generation['number']:>3}  ", "cyan")
            figures = ", ".join(f"{label} {value}" for label, value in Figures(**generation["figures"]).shown().items())
            for text in filter(None, (*generation["changes"], figures and f"gate: {figures}")):
                terminal.line(f"       {text}")
        for version, reason in each["rejected"].items():
            terminal.line(reason, f"  rejected {version.removeprefix('sha256:')[:10]}: ", "red")
