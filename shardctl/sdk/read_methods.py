"""`get` and `list` as an author calls them: their arguments, and their results as dicts or as models."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.labels import Selector
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.sdk.builtin_models import as_model, kind_of
from shardctl.sdk.declaration import check_kind, check_subresource

if TYPE_CHECKING:  # pydantic is slow to import
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")
Labels = str | Mapping[str, Any] | None
Fields = str | Mapping[str, str | int | bool] | None

# Besides the name, the fields on which every API server selects as `Query.matches` does.
_SELECTABLE = {
    "pods": ("spec.nodeName", "status.phase"),
    "secrets": ("type",),
    "events": ("involvedObject.kind", "involvedObject.name", "involvedObject.uid", "reason", "type"),
}


@dataclass(frozen=True)
class GetRequest:
    kind: Kind
    name: str
    namespace: str | None
    subresource: str | None


@dataclass(frozen=True)
class ListRequest:
    query: Query
    namespace: str | None
    cached: bool  # whether a watch may serve it

    async def send(self, client: Client, namespaces: Namespaces) -> list[StoredObject]:
        """List from the API server. It refuses to select on most fields, so those are matched here."""
        query = self.query
        selectable = ("metadata.name", *_SELECTABLE.get(query.kind.resource, ()))
        sent = FieldSelector(tuple(term for term in query.fields.terms if term.path in selectable))
        found = await client.find(Query(query.kind, query.labels, sent), namespaces)
        return [obj for obj in found if query.fields.unmet(obj) is None]


class ReadMethods(ABC):
    """A subclass decides where objects come from, and which namespaces may be read."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @overload
    async def get(self, model: type[M], /, name: str, namespace: str | None = None) -> M | None: ...

    @overload
    async def get(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> Json | None: ...

    async def get(self, *arguments: Any, **options: Any) -> Any:
        """Return an object, or None if it does not exist.

        `get("v1", "Secret", name)` returns a dict, or with `subresource` that subresource. `get(V1Secret, name)`
        returns that model of the `kubernetes` package.
        """
        model, arguments = _without_model(arguments)
        request = await self._get_request(*arguments, **options)
        if model and request.subresource:
            raise BadInput(f"A subresource is not a {model.__name__}. Read it by the apiVersion and kind, as a dict.")
        found = await self._get(request)
        return as_model(model, found) if model and found else found

    @overload
    async def list(
        self,
        model: type[M],
        /,
        namespace: str | None = None,
        labels: Labels = None,
        *,
        fields: Fields = None,
        cached: bool | None = None,
    ) -> builtins.list[M]: ...

    @overload
    async def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        labels: Labels = None,
        *,
        fields: Fields = None,
        cached: bool | None = None,
    ) -> builtins.list[Json]: ...

    async def list(self, *arguments: Any, **options: Any) -> Any:
        """List the objects in one namespace, or by default in all that may be read. The kind is given as in `get`.

        `labels` and `fields` are selectors, each a string or a dict. `fields` may name any field, as in
        `{"spec.database": "orders"}`. With `cached`, a watch that covers the whole query serves it instead of the API
        server. That is the default if there are `fields`.
        """
        model, arguments = _without_model(arguments)
        found = await self._list(await self._list_request(*arguments, **options))
        return [as_model(model, obj) for obj in found] if model else found

    async def served_version(self, api_version: str, kind: str) -> str | None:
        """Return this apiVersion if the cluster serves the kind at it, or else the best version of its group that does.

        Return None if the cluster does not serve the kind at all.
        """
        found = await self._client.discovery.serving(api_version, kind)
        return found.api_version if found else None

    @abstractmethod
    async def _get(self, request: GetRequest) -> Json | None: ...

    @abstractmethod
    async def _list(self, request: ListRequest) -> builtins.list[Json]: ...

    async def _get_request(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> GetRequest:
        part = None if subresource is None else check_subresource(subresource)
        return GetRequest(await self._kind(api_version, kind), name, namespace, part)

    async def _list_request(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        labels: Labels = None,
        *,
        fields: Fields = None,
        cached: bool | None = None,
    ) -> ListRequest:
        query = Query(await self._kind(api_version, kind), Selector.coerce(labels), field_selector(fields))
        return ListRequest(query, namespace, bool(query.fields) if cached is None else cached)

    async def _kind(self, api_version: str, kind: str) -> Kind:
        check_kind(api_version, kind)
        return await self._client.discovery.kind(api_version, kind)


def field_selector(fields: Fields) -> FieldSelector:
    """The values in a dict are taken as they are, so a comma or an equals sign in one is only text."""
    if fields is None or isinstance(fields, str):
        selector = FieldSelector.parse(fields or "")
    elif isinstance(fields, Mapping) and all(isinstance(value, str | int) for value in fields.values()):
        texts = {
            path: str(value).lower() if isinstance(value, bool) else _text(value) for path, value in fields.items()
        }
        selector = FieldSelector(tuple(sorted(Term(str(path), True, text) for path, text in texts.items())))
    else:
        raise BadInput(
            "`fields` takes text such as 'spec.database=orders', or a dict whose values are text, whole numbers or "
            "booleans. Give '' for a field that is not set."
        )
    for term in selector.terms:
        if not all(step.replace("-", "_").isidentifier() for step in term.path.split(".")):
            raise BadInput(
                f"{term.path!r:.100} is not the path of a field. Write it like spec.database, with no list on the way."
            )
    return selector


def _text(value: str | int) -> str:
    """An Enum is selected by its value, and not by its name."""
    return str.__str__(value) if isinstance(value, str) else str(int(value))


def _without_model(arguments: tuple[Any, ...]) -> tuple[type | None, tuple[Any, ...]]:
    """If the first argument is a model, return it, and put its apiVersion and kind in its place."""
    if arguments and isinstance(model := arguments[0], type):
        return model, (*kind_of(model), *arguments[1:])
    return None, arguments
