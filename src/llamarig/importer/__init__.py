"""Turns launch commands, as people share them, into roles. The input is only read, never run."""

from collections.abc import Mapping

from llamarig.config.engines import Engine
from llamarig.importer import reading, role, services
from llamarig.importer.records import Imported, for_display

SUPPORTED_INPUT_HINT = (
    "Paste the whole command, or give a script, Compose file, Dockerfile, Makefile, systemd unit, Quadlet, Kubernetes "
    "manifest, Modelfile, sparkrun recipe, or the configuration of llama-swap or of the router."
)


def read(text: str, name: str, engines: Mapping[str, Engine]) -> Imported:
    """Returns the roles and warnings for one input. `name` is what error messages call the input."""
    parsed = reading.launches_in(text, name)
    imported = Imported(warnings=list(parsed.warnings))
    for launch in parsed.launches:
        role.add(imported, launch, parsed.build_near(launch), engines)
    if not (imported.roles or imported.warnings):
        imported.warnings.append(SUPPORTED_INPUT_HINT)
    imported.warnings = list(
        dict.fromkeys(map(for_display, [*imported.warnings, *services.invalid_alias_warnings(imported)]))
    )
    return imported
