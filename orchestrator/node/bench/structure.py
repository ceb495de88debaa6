"""Whether a whole reply has the structure that its request demanded. No message quotes the reply."""

from __future__ import annotations

import json
from typing import Any

from .reply import Reply
from .spec import Spec

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "null": (type(None),),
}


def fault(spec: Spec, reply: Reply) -> str | None:
    if spec.json_schema is not None:
        flaw = _flaw(reply.answer, spec.json_schema)
        return flaw and f"the reply breaks json-schema: {flaw}"
    if spec.tool_choice != "required":
        return None  # Nothing holds the model to the tools then, so a bad call is not the server's fault.
    if not reply.calls:
        return "the reply has no tool call, though tool_choice is 'required'"
    offered = {tool["function"]["name"]: tool["function"] for tool in spec.tools}
    for name, arguments in reply.calls.values():
        if name not in offered:
            return "the reply calls a tool that was not offered"
        if offered[name].get("strict") and (flaw := _flaw(arguments or "{}", offered[name].get("parameters"))):
            return f"the arguments of a call to {name} break its parameters: {flaw}"
    return None


def _flaw(text: str, schema: Any) -> str | None:
    try:
        return _mismatch(json.loads(text, strict=False), schema, "$")
    except (ValueError, RecursionError):
        return "this is not JSON"


def _mismatch(value: Any, schema: Any, place: str) -> str | None:
    """Check `type`, `enum`, `required`, `properties` and `items`. Other keywords are taken to hold."""
    if not isinstance(schema, dict) or "$ref" in schema or (value is None and schema.get("nullable")):
        return None
    kinds = schema.get("type")
    names = [str(kind) for kind in (kinds if isinstance(kinds, list) else [kinds])]
    actual = int if isinstance(value, float) and value.is_integer() else type(value)
    if all(name in _TYPES and actual not in _TYPES[name] for name in names):
        return f"{place} is not of type {' or '.join(names)}"
    if isinstance(options := schema.get("enum"), list) and value not in options:
        return f"{place} is not in its enum"
    inside: list[tuple[Any, Any, str]] = []
    if isinstance(value, dict):
        required, properties = schema.get("required"), schema.get("properties")
        for key in map(str, required) if isinstance(required, list) else ():
            if key not in value:
                return f"{place}.{key} is missing"
        if isinstance(properties, dict):
            inside = [(value[key], rule, f"{place}.{key}") for key, rule in properties.items() if key in value]
    elif isinstance(value, list) and "prefixItems" not in schema:
        inside = [(item, schema.get("items"), f"{place}[{index}]") for index, item in enumerate(value)]
    return next(filter(None, (_mismatch(*one) for one in inside)), None)
