"""JSON Schemas of what a chart's endpoints take and give. Hidden fields and trusted events have none."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from motive_django.chart.codec import SAFE_INTEGER
from motive_django.chart.compiler.machine import Machine
from motive_django.chart.definition.values import Command
from motive_django.services.step.access import ID
from motive_django.services.step.requests import MAX_REQUEST_ID

Schema = dict[str, Any]

COMPONENTS = "#/components/schemas/"
TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
FLAG: Schema = {"type": "boolean"}
INSTANCE_ID: Schema = {"type": "string", "pattern": f"^{ID.pattern}$"}
REQUEST_ID: Schema = {"type": "string", "minLength": 1, "maxLength": MAX_REQUEST_ID}


def record(required: dict[str, Schema], **optional: Schema) -> Schema:
    closed = {"type": "object", "properties": required | optional, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


def many(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


class Shapes:
    def __init__(self, machine: Machine) -> None:
        self.prefix = "".join(word[:1].upper() + word[1:] for word in re.split("[^A-Za-z0-9]", machine.name))
        commands = {name: kind for name, kind in machine.events.items() if issubclass(kind, Command)}
        wanted: list[tuple[Any, JsonSchemaMode]] = [(kind, "validation") for kind in commands.values()]
        wanted += [(machine.context, "validation"), (machine.context, "serialization")]
        # The chart's own classes get an underscore, so that none can take the name of a shape below.
        refs, found = models_json_schema(
            wanted,
            by_alias=False,
            ref_template=f"{COMPONENTS}{self.prefix}_{{model}}",
            schema_generator=type("Generator", (_Generator,), {"machine": machine}),
        )
        self.components = {f"{self.prefix}_{name}": schema for name, schema in found["$defs"].items()}
        fields = refs[machine.context, "validation"]
        self.state = self._name("State", {**TEXT, "enum": [name for name in machine.nodes if name]})
        self.snapshot = self._snapshot(refs[machine.context, "serialization"])
        self.problem = self._problem()
        self.start = record({}, id={"anyOf": [INSTANCE_ID, INTEGER]}, context=fields, request_id=REQUEST_ID)
        self.save = record({}, context=fields, state={"anyOf": [self.state, many(self.state)]}, token=TEXT, base=fields)
        # By whether they go to send. A command may have an effect in one state, and none in another.
        self.commands: dict[bool, list[Schema]] = {False: [], True: []}
        for name, kind in commands.items():
            event, data = {"event": {**TEXT, "const": name}}, {"data": refs[kind, "validation"]}
            needed = any(field.is_required() for field in kind.model_fields.values())
            body = record(event | (data if needed else {}), **data, context=fields, token=TEXT, request_id=REQUEST_ID)
            for effect in {bool(edge.effect) for edge in machine.edges if edge.trigger is kind}:
                self.commands[effect].append({"title": name, **body})

    def instances(self) -> Schema:
        unreadable = record({"id": TEXT, "ref": TEXT, "code": TEXT})
        return record({"results": many({"oneOf": [self.snapshot, unreadable]}), "next": nullable(TEXT)})

    def history(self) -> Schema:
        entry = {
            "position": INTEGER, "event": TEXT, "data": nullable({"type": "object"}), "actor": TEXT,
            "request_id": nullable(TEXT), "from_state": many(TEXT), "to_state": many(TEXT),
            "at": {**TEXT, "format": "date-time"},
        }  # fmt: skip
        return record({"results": many(record(entry)), "next": nullable(TEXT), "retained_from": INTEGER})

    def _snapshot(self, context: Schema) -> Schema:
        option = {"name": TEXT, "enabled": FLAG, "code": nullable(TEXT), "reason": nullable(TEXT), "effect": FLAG}
        fields = {
            "chart": TEXT, "version": INTEGER, "id": TEXT, "ref": TEXT, "owner": TEXT, "state": many(self.state),
            "context": context, "position": INTEGER, "token": TEXT, "done": FLAG, "replayed": FLAG,
        }  # fmt: skip
        return self._name("Snapshot", record(fields, commands=many(record(option))))

    def _problem(self) -> Schema:
        errors = {"type": "object", "additionalProperties": many(TEXT)}
        fields = {"type": TEXT, "title": TEXT, "status": INTEGER, "code": TEXT, "detail": TEXT, "errors": errors}
        return self._name("Problem", record(fields, reference=TEXT, snapshot=self.snapshot))

    def _name(self, name: str, schema: Schema) -> Schema:
        self.components[self.prefix + name] = schema
        return {"$ref": COMPONENTS + self.prefix + name}


class _Generator(GenerateJsonSchema):
    """Pydantic's schemas, corrected to what `answers` really sends."""

    machine: Machine

    def model_fields_schema(self, schema: Any) -> Schema:
        hidden = self.machine.hidden if schema.get("model_name") == self.machine.context.__name__ else ()
        shown: Any = {name: field for name, field in schema["fields"].items() if name not in hidden}
        return super().model_fields_schema(schema | {"fields": shown, "computed_fields": []})

    def field_is_required(self, field: Any, total: bool) -> bool:
        is_sent = self.mode == "serialization" and field["type"] == "model-field"
        return is_sent or super().field_is_required(field, total)

    def int_schema(self, schema: Any) -> Schema:
        number = super().int_schema(schema)
        low, high = (
            schema.get(closed, schema.get(open, float("inf"))) for closed, open in (("ge", "gt"), ("le", "lt"))
        )
        if self.mode == "validation" or max(abs(low), abs(high)) <= SAFE_INTEGER:
            return number
        return {"anyOf": [number, {**TEXT, "pattern": "^-?[0-9]{16,}$"}]}

    def decimal_schema(self, schema: Any) -> Schema:
        # Pydantic's pattern has no exponent, though it writes one for a number such as 1E+3.
        return {**TEXT, "format": "decimal"} if self.mode == "serialization" else super().decimal_schema(schema)
