"""JSON Schemas of a chart's requests and responses. Hidden fields and trusted events are left out."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from motive_django.chart.codec import SAFE_INTEGER
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Command
from motive_django.services.step.access import ID
from motive_django.services.step.requests import MAX_REQUEST_ID

Schema = dict[str, Any]

COMPONENTS = "#/components/schemas/"
TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
INSTANCE_ID: Schema = {"type": "string", "pattern": f"^{ID.pattern}$"}
REQUEST_ID: Schema = {"type": "string", "minLength": 1, "maxLength": MAX_REQUEST_ID}


def object_of(required: dict[str, Schema], **optional: Schema) -> Schema:
    schema = {"type": "object", "properties": required | optional, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def array_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


class Schemas:
    def __init__(self, machine: Machine) -> None:
        self.prefix = "".join(word[:1].upper() + word[1:] for word in re.split("[^A-Za-z0-9]", machine.name))
        commands = {name: kind for name, kind in machine.events.items() if issubclass(kind, Command)}
        models: list[tuple[Any, JsonSchemaMode]] = [(kind, "validation") for kind in commands.values()]
        models += [(machine.context, "validation"), (machine.context, "serialization")]
        # The chart's own classes get an underscore, so that their names cannot clash with those made below.
        refs, found = models_json_schema(
            models,
            by_alias=False,
            ref_template=f"{COMPONENTS}{self.prefix}_{{model}}",
            schema_generator=type("Generator", (_Generator,), {"machine": machine}),
        )
        self.components = {f"{self.prefix}_{name}": schema for name, schema in found["$defs"].items()}
        fields = refs[machine.context, "validation"]
        self.state = self._add_component("State", {**TEXT, "enum": [name for name in machine.nodes if name]})
        self.snapshot = self._snapshot(refs[machine.context, "serialization"])
        self.problem = self._problem()
        self.start = object_of({}, id={"anyOf": [INSTANCE_ID, INTEGER]}, context=fields, request_id=REQUEST_ID)
        states = {"anyOf": [self.state, array_of(self.state)]}
        self.save = object_of({}, context=fields, state=states, token=TEXT, base=fields)
        # The key says whether a command has an effect. It is under both keys if that depends on the state.
        self.commands: dict[bool, list[Schema]] = {False: [], True: []}
        for name, kind in commands.items():
            event, data = {"event": {**TEXT, "const": name}}, {"data": refs[kind, "validation"]}
            required = event | data if any(field.is_required() for field in kind.model_fields.values()) else event
            body = object_of(required, **data, context=fields, token=TEXT, request_id=REQUEST_ID)
            for effect in {bool(edge.effect) for edge in machine.edges if edge.trigger is kind}:
                self.commands[effect].append({"title": name, **body})

    def instances(self) -> Schema:
        unreadable = object_of({"id": TEXT, "ref": TEXT, "code": TEXT})
        return object_of({"results": array_of({"oneOf": [self.snapshot, unreadable]}), "next": nullable(TEXT)})

    def history(self) -> Schema:
        entry = {
            "position": INTEGER, "event": TEXT, "data": nullable({"type": "object"}), "actor": TEXT,
            "request_id": nullable(TEXT), "from_state": array_of(TEXT), "to_state": array_of(TEXT),
            "at": {**TEXT, "format": "date-time"},
        }  # fmt: skip
        return object_of({"results": array_of(object_of(entry)), "next": nullable(TEXT), "retained_from": INTEGER})

    def _snapshot(self, context: Schema) -> Schema:
        option = {"name": TEXT, "enabled": BOOLEAN, "code": nullable(TEXT), "reason": nullable(TEXT), "effect": BOOLEAN}
        fields = {
            "chart": TEXT, "version": INTEGER, "id": TEXT, "ref": TEXT, "owner": TEXT, "state": array_of(self.state),
            "context": context, "position": INTEGER, "token": TEXT, "done": BOOLEAN, "replayed": BOOLEAN,
        }  # fmt: skip
        return self._add_component("Snapshot", object_of(fields, commands=array_of(object_of(option))))

    def _problem(self) -> Schema:
        errors = {"type": "object", "additionalProperties": array_of(TEXT)}
        fields = {"type": TEXT, "title": TEXT, "status": INTEGER, "code": TEXT, "detail": TEXT, "errors": errors}
        return self._add_component("Problem", object_of(fields, reference=TEXT, snapshot=self.snapshot))

    def _add_component(self, name: str, schema: Schema) -> Schema:
        self.components[self.prefix + name] = schema
        return {"$ref": COMPONENTS + self.prefix + name}


class _Generator(GenerateJsonSchema):
    """Pydantic's schemas, corrected to match what `responses.snapshot` sends."""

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
