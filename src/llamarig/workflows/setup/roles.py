"""Lists the roles and engines that a project can use."""

from pathlib import Path

from llamarig.config.ansible.sources import find_root
from llamarig.config.catalogue import Catalogue
from llamarig.protocol.reports.setup import ListedEngine, ListedRole, Listing


def listing(folder: Path) -> Listing:
    catalogue = Catalogue(find_root(folder))
    roles = {}
    for name, file in sorted(catalogue.role_files.items()):
        role = catalogue.role(name, str(file))
        roles[name] = ListedRole(
            description=role.description or "",
            engine=[catalogue.resolve(engine, str(file))[0] for engine in role.engine or ()],
            model=str(role.model) if role.model else None,
            file=str(file),
        )
    engines = {name: ListedEngine(entry.description, entry.git, entry.ref) for name, entry in catalogue.engines.items()}
    return Listing(roles, engines)
