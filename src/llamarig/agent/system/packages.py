"""Asks the system's package manager what is installed."""

from llamarig.common import commands


def installed(packages: list[str], manager: str) -> list[str]:
    """Returns those of the packages that are installed, or that an installed package provides."""
    if not packages:
        return []
    if manager == "apt-get":
        present = _debian_packages()
        return [package for package in packages if package.partition(":")[0] in present]
    query = ["pacman", "--deptest"] if manager == "pacman" else ["rpm", "--query", "--whatprovides"]
    return [package for package in packages if commands.run([*query, package]).ok]


def _debian_packages() -> set[str]:
    listing = commands.run(["dpkg-query", "--show", "--showformat=${Status} ${Package},${Provides}\n"]).output
    present = set()
    for line in listing.splitlines():
        names = line.partition(" ok installed ")[2]
        for name in names.split(","):
            if words := name.split():  # a version may follow
                present.add(words[0])
    return present
