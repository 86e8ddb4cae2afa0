"""Runs systemctl against the user's manager, or against the system's for root."""

import os
from pathlib import Path

from llamarig.common import commands, files

UNIT_PATH_PREFIXES = ("/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib", "/usr/share", "~/.config", "~/.local/share")


def run(*args: str, check: bool = True) -> str:
    argv = ["systemctl", *args] if os.getuid() == 0 else ["systemctl", "--user", *args]
    env = environment()
    return commands.check_output(argv, env=env) if check else commands.run(argv, 120, env).output


def show(unit: str, *properties: str) -> dict[str, str]:
    return parse_properties(run("show", unit, f"--property={','.join(properties)}"))


def query(scope: str, *args: str) -> str:
    """Runs systemctl with `--system` or `--user`, whoever we are. Returns its output, or "" if it fails."""
    result = commands.run(["systemctl", scope, *args], env=environment())
    return result.output if result.ok else ""


def environment() -> dict[str, str]:
    return {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"}


def parse_properties(output: str) -> dict[str, str]:
    """Parses the output of `systemctl show`."""
    return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)


def enabled_files(scope: str) -> list[Path]:
    """Returns the unit files of the services that start at boot."""
    folder = Path("/etc/systemd/system") if scope == "--system" else Path.home() / ".config/systemd/user"
    return sorted(folder.glob("*.target.wants/*.service"))


def is_in_search_path(folder: str) -> bool:
    """Returns whether the folder is in systemd's search path, so that a unit there needs no link."""
    search_path = [
        os.path.expanduser(f"{parent}/systemd/{kind}") for parent in UNIT_PATH_PREFIXES for kind in ("system", "user")
    ]
    return folder in map(os.path.realpath, search_path)


def exit_status(unit: str) -> int | None:
    """Returns how the unit's main process exited; negative for a signal. systemd forgets that at the next start."""
    properties = show(unit, "ExecMainCode", "ExecMainStatus")
    code, status = int(properties["ExecMainCode"]), int(properties["ExecMainStatus"])
    if code in (os.CLD_KILLED, os.CLD_DUMPED):
        return -status
    return status if code == os.CLD_EXITED else None


def unit_file(unit: str) -> Path:
    if os.getuid() == 0:
        return Path("/etc/systemd/system", unit)
    return Path.home() / ".config/systemd/user" / unit


def install(unit: str, text: str, at_boot: bool = True) -> None:
    """Writes the unit's file, and enables or disables it.

    systemd is reloaded only if the unit has changed, since a reload can take the GPU from other people's containers.
    """
    changed = files.read(unit_file(unit)) != text
    is_new = changed and show(unit, "LoadState")["LoadState"] == "not-found"
    if changed:
        files.write_atomic(unit_file(unit), text, 0o644)
    run("enable" if at_boot else "disable", "--no-reload", unit)
    if not is_new and (changed or show(unit, "NeedDaemonReload")["NeedDaemonReload"] == "yes"):
        run("daemon-reload")


def stop(unit: str) -> None:
    if show(unit, "ActiveState")["ActiveState"] not in ("inactive", "failed"):
        run("stop", unit)
    run("reset-failed", unit, check=False)  # a unit that needed SIGKILL would stay listed as failed


def uninstall(unit: str) -> None:
    """Disables, stops and deletes the unit. systemd forgets a stopped unit that has no file, with no reload."""
    if unit_file(unit).exists():
        run("disable", "--no-reload", unit)
    stop(unit)
    unit_file(unit).unlink(missing_ok=True)
