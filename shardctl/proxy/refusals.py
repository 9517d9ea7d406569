"""Refuse a request as the API server would: with a Status."""

from aiohttp import web

from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.objects import Json


def status_of(code: int, reason: str, message: str) -> Json:
    failure = {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure"}
    return failure | {"code": code, "reason": reason, "message": message}


def status_response(code: int, reason: str, message: str, retry_after: float | None = None) -> web.Response:
    headers = {"Retry-After": f"{retry_after:.0f}"} if retry_after else None
    return web.json_response(status_of(code, reason, message), status=code, headers=headers)


def refusal_for(error: ShardctlError) -> web.Response:
    if isinstance(error, ApiError):
        return status_response(error.status or 502, error.reason, str(error), error.retry_after)
    if isinstance(error, BadInput):
        return status_response(400, "BadRequest", str(error))
    return status_response(403, "Forbidden", str(error))
