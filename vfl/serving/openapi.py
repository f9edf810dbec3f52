"""The service's OpenAPI description, for the model in use."""

from collections.abc import Mapping

from vfl.serving.config import ServerConfig
from vfl.serving.shelf import Loaded

_REFUSALS = {
    "400": "The body, an ID or a row has the wrong form, or the model cannot explain.",
    "403": "The request comes from a web page.",
    "408": "The body came too slowly.",
    "413": "The request is too large.",
    "429": "Too many requests are in progress.",
    "503": "A partner is down, has reached its limit, or did not answer in time.",
}
_TYPES = {"number": ["number", "string", "null"], "date": ["string", "null"]}


def describe(loaded: Loaded, config: ServerConfig) -> dict[str, object]:
    assert loaded.decisions is not None
    one, ids = {"type": ["string", "integer"]}, loaded.index.columns
    own = loaded.preprocessor.needed
    values = {
        step.name: {"type": _TYPES.get(step.kind, ["string", "number", "boolean", "null"])} for step in own
    }
    if (exposure := loaded.decisions.target.exposure) is not None:
        values[exposure] = {"type": ["number", "string"]}
    row = _object(dict.fromkeys(ids, one) | values, [*ids, *values])
    listed = {"type": "array", "maxItems": config.max_ids}
    key = one if len(ids) == 1 else _object(dict.fromkeys(ids, one), ids)
    bodies = [
        _object({name: listed | {"items": items}, "explain": {"type": "boolean"}}, [name])
        for name, items in (("ids", key), ("rows", row))
    ]
    number, text = {"type": ["number", "null"]}, {"type": "string"}
    score: dict[str, object] = {
        **dict.fromkeys(ids, text),
        "status": {"enum": ["ok", "unmatched", "fallback"]},
    }
    score |= {"prediction": {}} | dict.fromkeys(loaded.decisions.target.probabilities, number)
    score |= {} if exposure is None else {"rate": number}
    score |= {"partners": text} if loaded.spec.terms.is_partial(loaded.spec.part.roster) else {}
    score |= {"points": number} if loaded.decisions.points else {}
    explained = {"^(base|contribution_.+)$": number, "^reason_[0-9]$": {"type": ["string", "null"]}}
    scores = {"type": "array", "items": _object(score, list(score)) | {"patternProperties": explained}}
    answer = _object({"scores": scores, "warnings": {"type": "array", "items": text}}, ["scores"])
    health = _object({"status": {"enum": ["ok", "starting", "fallback", "down"]}, "reason": text}, ["status"])
    refusals = {code: _response(why, _object({"error": text}, ["error"])) for code, why in _REFUSALS.items()}
    predict = {
        "summary": "Score rows by their IDs, or with this party's own values.",
        "requestBody": {"required": True, "content": {"application/json": {"schema": {"oneOf": bodies}}}},
        "responses": {"200": _response("One row for each, in order.", answer), **refusals},
    }
    states = {"200": _response("A score would succeed.", health), "503": _response("It would not.", health)}
    figures = {"200": {"description": "Prometheus text.", "content": {"text/plain": {"schema": text}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "vfl scoring service", "version": loaded.run_id},
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": {"summary": "Ask the parties whether they can score.", "responses": states}},
            "/metrics": {"get": {"summary": "Requests, latency, links and drift.", "responses": figures}},
        },
    }


def _object(properties: Mapping[str, object], required: list[str]) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": required}


def _response(description: str, schema: object) -> dict[str, object]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
