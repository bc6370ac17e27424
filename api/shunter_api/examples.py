"""An input that someone could start from, made from a train's JSON schema."""

from typing import Any

_BY_FORMAT = {
    "date-time": "2030-01-31T08:00:00Z",
    "date": "2030-01-31",
    "time": "08:00:00",
    "duration": "PT1H",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "email": "name@example.com",
    "uri": "https://example.com/",
}
_DEEPEST = 6


def example_of(schema: dict[str, Any], root: dict[str, Any] | None = None, depth: int = 0) -> Any:
    root = root or schema
    if depth > _DEEPEST:
        return None
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    for given in ("default", "const"):
        if given in schema:
            return schema[given]
    if "$ref" in schema:
        return example_of(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return example_of(choices[0], root, depth)
    match schema.get("type"):
        case "object":
            # A field whose default is generated, or null, is better left out.
            shown = {
                name: field
                for name, field in schema.get("properties", {}).items()
                if name in schema.get("required", ()) or field.get("default") is not None
            }
            return {name: example_of(field, root, depth + 1) for name, field in shown.items()}
        case "array":
            return [
                example_of(item, root, depth + 1) for item in schema.get("prefixItems") or [schema.get("items", {})]
            ]
        case "string":
            return _BY_FORMAT.get(schema.get("format", ""), "text".ljust(schema.get("minLength", 0), "t"))
        case "integer" | "number":
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        case "boolean":
            return False
    return None
