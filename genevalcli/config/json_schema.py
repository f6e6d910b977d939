"""The config's JSON schema, by which editors complete keys and mark mistakes."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from genevalcli.config.schema import Config


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "geneval config"}
