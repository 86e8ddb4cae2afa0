"""Turns launch commands, as people share them, into roles. It only ever reads its input."""

from collections.abc import Mapping

from llamarig.config.engines import Engine
from llamarig.importer import reading, role, services
from llamarig.importer.records import Imported, shown

WHAT_IS_READ = (
    "Paste the whole command, or give a script, Compose file, Dockerfile, Makefile, systemd unit, Quadlet, Kubernetes "
    "manifest, Modelfile, sparkrun recipe, or the configuration of llama-swap or of the router."
)


def read(text: str, name: str, engines: Mapping[str, Engine]) -> Imported:
    found = reading.launches_in(text, name)
    imported = Imported(warnings=list(found.warnings))
    for launch in found.launches:
        role.add(imported, launch, found.build_near(launch), engines)
    if not (imported.roles or imported.warnings):
        imported.warnings.append(WHAT_IS_READ)
    imported.warnings = list(dict.fromkeys(map(shown, [*imported.warnings, *services.unusable_names(imported)])))
    return imported
