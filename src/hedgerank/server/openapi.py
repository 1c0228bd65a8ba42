"""The OpenAPI document of a running server."""

from importlib.metadata import version
from typing import Any

import msgspec

from hedgerank.server.deployment import Deployment
from hedgerank.server.json_types import Problem
from hedgerank.server.outcome_protocol import EventsReceipt, Receipt
from hedgerank.server.protocol import RankAnswer

_REFUSALS = {
    "400": "The body is malformed, mistyped, or lacks a feature. The error names the field.",
    "403": "A web page sent the request, and the server has no token.",
    "413": "The body is over the limit.",
}


def document(deployment: Deployment, *, secured: bool) -> dict[str, Any]:
    """The API as it is for this model: its features, labels and limits."""
    protocol, outcomes = deployment.protocol, deployment.outcomes
    types = [protocol.rank_type, protocol.recommend_type, RankAnswer, Problem]
    types += [outcomes.feedback_type, Receipt, outcomes.events_type, EventsReceipt]
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    rank, recommend, ranked, problem, feedback, receipt, events, counted = references

    def operation(
        name: str, summary: str, answer: Any, refusals: dict[str, str], *, public: bool = False
    ) -> dict[str, Any]:
        guarded = secured and not public
        refusals = refusals | ({"401": "The bearer token is missing or wrong."} if guarded else {})
        responses = {"200": {"description": "Done.", "content": answer}} | {
            status: {"description": text, "content": _json(problem)}
            for status, text in sorted(refusals.items())
        }
        security: list[dict[str, list[str]]] = [{"token": []}] if guarded else []
        return {
            "operationId": name,
            "summary": summary,
            "responses": responses,
            "security": security,
        }

    def post(body: Any, *arguments: Any) -> dict[str, Any]:
        content = {"required": True, "content": _json(body)}
        return {"post": operation(*arguments) | {"requestBody": content}}

    anything, text = _json({"type": "object"}), {"text/plain": {"schema": {"type": "string"}}}
    unlogged = {"409": "The server keeps no log.", "503": "The log cannot be written. Retry."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "hedgerank",
            "version": version("hedgerank"),
            "description": f"A body may have up to {deployment.serving.max_body_bytes:,} bytes.",
        },
        "paths": {
            "/rank": post(rank, "rank", "Order one request's candidates", _json(ranked), _REFUSALS),
            "/recommend": post(
                recommend,
                "recommend",
                "Pick and order items from the whole catalogue",
                _json(ranked),
                _REFUSALS | {"409": "This model cannot recommend. The error says why."},
            ),
            "/feedback": post(
                feedback,
                "feedback",
                "Report what the user saw of an answer, and what came of it",
                _json(receipt),
                _REFUSALS | unlogged,
            ),
            "/events": post(
                events,
                "events",
                "Report what users did elsewhere, as rows of the log",
                _json(counted),
                _REFUSALS | unlogged,
            ),
            "/healthz": {"get": operation("live", "Liveness", anything, {}, public=True)},
            "/readyz": {"get": operation("ready", "Readiness", anything, {}, public=True)},
            "/metrics": {"get": operation("metrics", "Prometheus metrics", text, {})},
            "/openapi.json": {"get": operation("openapi", "This document", anything, {})},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
