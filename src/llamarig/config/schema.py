"""JSON Schemas for editors, from the very types that validate."""

from typing import Any

from llamarig.config.engines import Engine
from llamarig.config.hosts import Variables
from llamarig.config.roles import Role

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$comment": "Written by llamarig init."}


def schemas() -> dict[str, dict[str, Any]]:
    variables = _lenient(Variables.model_json_schema())
    # Other tools' variables are welcome, and only a misspelt one of ours is not.
    del variables["additionalProperties"]
    variables["propertyNames"] = {"anyOf": [{"not": {"pattern": "^rig_"}}, {"enum": list(variables["properties"])}]}
    definitions = variables.pop("$defs") | {"Variables": variables | {"type": ["object", "null"]}}

    def named(kind: str) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": {"$ref": f"#/$defs/{kind}"}}

    parts = {"hosts": named("Variables"), "vars": {"$ref": "#/$defs/Variables"}, "children": named("Group")}
    definitions["Group"] = {"type": ["object", "null"], "properties": parts, "additionalProperties": False}
    found = {
        "inventory": named("Group") | {"$defs": definitions},
        "role": _lenient(Role.model_json_schema()),
        "engine": _lenient(Engine.model_json_schema()),
    }
    return {name: DIALECT | schema for name, schema in found.items()}


def _lenient(schema: Any) -> Any:
    """llamarig reads every scalar as the text that was typed, where an editor sees numbers and booleans."""
    if isinstance(schema, list):
        return [_lenient(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    found = {key: _lenient(value) for key, value in schema.items() if key not in ("title", "default")}
    if found.get("type") == "string" and "enum" not in found:
        found["type"] = ["string", "number", "boolean"]
    return found
