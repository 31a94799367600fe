"""The OpenAPI document, of which docs/reference/openapi.json is a copy."""

from importlib.metadata import version
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from job_controller.api.models import JobRequest, Message
from job_controller.api.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/{model}"
_REFUSALS = {401: "The token is missing or wrong.", 403: "The Host or Origin is refused."}


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class _RequestSchemas(_Schemas):
    """In a request None stands for "left out", and null is refused."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}


def document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        path = route.path.replace("<", "{").replace(">", "}")
        paths.setdefault(path, {})[route.method.lower()] = _operation(route)
    answers = [kind for kind in (Message, *map(_answer_type, ROUTES)) if issubclass(kind, BaseModel)]
    _, schemas = models_json_schema(
        [(model, "serialization") for model in answers], ref_template=_REFERENCE, schema_generator=_Schemas
    )
    request = JobRequest.model_json_schema(schema_generator=_RequestSchemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "job-controller", "version": version("job-controller")},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": {JobRequest.__name__: request, **schemas["$defs"]},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> dict[str, Any]:
    responses = {str(route.status): {"description": "Success.", **_content(_answer_type(route))}}
    for status, description in sorted({**_REFUSALS, **route.errors}.items()):
        responses[str(status)] = {"description": description, **_content(Message)}
    places = dict.fromkeys(route.query, "query") | ({"job_id": "path"} if "<job_id>" in route.path else {})
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__ + ("_with_slash" if route.path.endswith("/") else ""),
        "summary": route.summary,
        "parameters": [
            {"name": name, "in": place, "required": True, "schema": {"type": "string"}}
            for name, place in places.items()
        ],
        "responses": responses,
    }
    if route.body:
        operation["requestBody"] = {"required": True, **_content(route.body)}
    return operation


def _answer_type(route: Route) -> type:
    answer: type = get_type_hints(route.handler)["return"]
    return answer


def _content(kind: type) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        return {"content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model=kind.__name__)}}}}
    return {"content": {"text/plain": {"schema": {"type": "string"}}}} if kind is str else {}
