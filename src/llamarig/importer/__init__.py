"""Turns launch commands, as people share them, into roles. It only ever reads its input."""

from collections.abc import Mapping

from llamarig.config.engines import Engine
from llamarig.importer import documents, pasted, role, services
from llamarig.importer.found import Found, Imported
from llamarig.importer.script import Script


def read(text: str, name: str, engines: Mapping[str, Engine]) -> Imported:
    found = Found()
    script = Script(found)
    for block in pasted.blocks(text):
        if not documents.read(block, name, found):
            script.read(block)
    imported = Imported(warnings=list(found.warnings))
    for launch in found.launches:
        role.add(imported, launch, found.build_near(launch), engines)
    imported.warnings = list(dict.fromkeys([*imported.warnings, *services.unusable_names(imported)]))
    return imported
