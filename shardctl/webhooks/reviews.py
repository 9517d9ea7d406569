"""The HTTP side of the webhook: read the API server's reviews, and respond to them."""

import base64
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web

from shardctl.kube.client import Client
from shardctl.model.objects import GroupKind, Json, Kind
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.redaction import SecretRedactor
from shardctl.telemetry.logs import log
from shardctl.webhooks.admission import Admission, Refused
from shardctl.webhooks.conversion import CannotConvert, convert, failure_message

MAX_BODY = 16 * 2**20  # a review of an update holds two objects, and the API server takes 3 MiB for each


class _Review(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    request: Json


class Reviews:
    """`conversion` returns what a CRD's `spec.conversion` should be."""

    def __init__(self, client: Client, kinds: Mapping[Kind, Declaration], conversion: Callable[[], Json]) -> None:
        self._client = client
        self._kinds = kinds
        self._conversion = conversion
        self._redactor = SecretRedactor()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY)
        app.router.add_post("/convert", _handler(self._convert))
        app.router.add_post("/default", _handler(lambda request: self._admission(request, Admission.default)))
        app.router.add_post("/admit", _handler(lambda request: self._admission(request, Admission.admit)))
        app.router.add_post("/crd", _handler(self._keep_conversion))
        return app

    async def _convert(self, request: Json) -> Json:
        version, converted = request["desiredAPIVersion"].rpartition("/")[2], []
        declared = {kind.group_kind: resource for kind, resource in self._kinds.items()}
        for obj in request["objects"]:
            try:
                if not (resource := declared.get(GroupKind.of(obj["apiVersion"], obj["kind"]))):
                    raise CannotConvert("the webhook's operator declares no versions of this kind")
                converted.append(convert(resource, obj, version))
            except CannotConvert as error:
                message = failure_message(resource, obj, version, error)
                log.error("conversion failed", error=message)
                return {"result": {"status": "Failure", "message": message}}
        return {"result": {"status": "Success"}, "convertedObjects": converted}

    async def _admission(self, request: Json, run: Callable[[Admission], Awaitable[list[Json]]]) -> Json:
        asked = request["resource"]["group"], request["resource"]["resource"]
        kind = next((kind for kind in self._kinds if (kind.group_kind.group, kind.plural) == asked), None)
        if kind is None:
            return _refusal(Refused(500, f"This replica of the webhook has no hooks for {asked[1]}. Try again."))
        admission = Admission(self._client, self._kinds[kind], kind, request, self._redactor)
        try:
            return _allowed(await run(admission))
        except Refused as error:
            admission.log.info("refused", reason=str(error))
            return _refusal(error)

    async def _keep_conversion(self, _request: Json) -> Json:
        return _allowed([{"op": "add", "path": "/spec/conversion", "value": self._conversion()}])


def _allowed(patch: list[Json]) -> Json:
    encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
    return {"allowed": True} | ({"patchType": "JSONPatch", "patch": encoded} if patch else {})


def _refusal(error: Refused) -> Json:
    return {"allowed": False, "status": {"code": error.code, "message": str(error)}}


def _handler(respond: Callable[[Json], Awaitable[Json]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_BODY:
            return web.Response(status=413, text=f"The body is over {MAX_BODY >> 20} MiB. Send less.\n")
        try:
            review = msgspec.json.decode(await request.read(), type=_Review)
            response = {"uid": review.request["uid"]} | await respond(review.request)
            body = msgspec.json.encode({"apiVersion": review.api_version, "kind": review.kind, "response": response})
        except RecursionError:
            return web.Response(status=400, text="An object nests too deep for the webhook. Flatten it.\n")
        except (ValueError, LookupError, TypeError, AttributeError):
            return web.Response(status=400, text="The body is not a review, as the API server sends one.\n")
        return web.Response(body=body, content_type="application/json")

    return handle
