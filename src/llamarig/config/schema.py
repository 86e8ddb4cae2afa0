"""JSON Schemas for editors, made from the same types that validate the files."""

from typing import Any

from llamarig.config.engines import Engine
from llamarig.config.hosts import Variables
from llamarig.config.roles import Role

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$comment": "Written by llamarig init."}


def schemas() -> dict[str, dict[str, Any]]:
    variables = _lenient(Variables.model_json_schema())
    # Other tools' variables are allowed. Only a misspelt rig_ variable is an error.
    del variables["additionalProperties"]
    variables["propertyNames"] = {"anyOf": [{"not": {"pattern": "^rig_"}}, {"enum": list(variables["properties"])}]}
    definitions = variables.pop("$defs") | {"Variables": variables | {"type": ["object", "null"]}}

    def named(kind: str) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": {"$ref": f"#/$defs/{kind}"}}

    parts = {"hosts": named("Variables"), "vars": {"$ref": "#/$defs/Variables"}, "children": named("Group")}
    definitions["Group"] = {"type": ["object", "null"], "properties": parts, "additionalProperties": False}
    by_name = {
        "inventory": named("Group") | {"$defs": definitions},
        "role": _lenient(Role.model_json_schema()),
        "engine": _lenient(Engine.model_json_schema()),
    }
    return {name: DIALECT | schema for name, schema in by_name.items()}


def _lenient(schema: Any) -> Any:
    """Lets a schema's strings be numbers and booleans too, since llamarig reads every scalar as typed text."""
    if isinstance(schema, list):
        return [_lenient(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: _lenient(value) for key, value in schema.items() if key not in ("title", "default")}
    if result.get("type") == "string" and "enum" not in result:
        result["type"] = ["string", "number", "boolean"]
    return result
