"""Writes the requirements that hosts install, with a hash for each wheel for Linux on x86-64 and aarch64.

Run it after changing a version in llamarig/agent/jobs/libraries.py. It needs uv, and Python 3.11 or later.
"""

import re
import subprocess

import tomllib

from llamarig.agent.jobs import libraries

FOR_A_HOST = re.compile(r"-none-any\.whl$|manylinux.*(x86_64|aarch64)\.whl$")
OTHER_SYSTEMS = re.compile(r"sys_platform == '(win32|emscripten)'")


def requirements(library: libraries.Library) -> str:
    command = [
        "uv",
        "pip",
        "compile",
        "-",
        "--quiet",
        "--universal",
        "--python-version",
        "3.10",
        "--only-binary",
        ":all:",
    ]
    command += ["--format", "pylock.toml"]
    wanted = "\n".join(library.requirements)
    solved = subprocess.run(command, input=wanted, stdout=subprocess.PIPE, text=True, check=True).stdout
    entries = ["# Written by scripts/pin_libraries.py."]
    for package in tomllib.loads(solved)["packages"]:
        marker = package.get("marker", "")
        if not OTHER_SYSTEMS.search(marker):
            wheels = [wheel for wheel in package["wheels"] if FOR_A_HOST.search(wheel["url"])]
            lines = [f"{package['name']}=={package['version']}" + (f" ; {marker}" if marker else "")]
            entries.append(" \\\n    ".join(lines + [f"--hash=sha256:{wheel['hashes']['sha256']}" for wheel in wheels]))
    return "\n".join(entries) + "\n"


if __name__ == "__main__":
    for each in (libraries.HUB, libraries.CONDA, libraries.GGUF, libraries.GATEWAY):
        each.pins.write_text(requirements(each))
