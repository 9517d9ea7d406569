"""What `set_status` writes. Of a status that a hook has read, that is only what the hook has changed."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardctl.library.declaration import Declaration
from shardctl.library.manifests import status_patch
from shardctl.model.errors import Invalid
from shardctl.model.objects import Json, StoredObject, merged
from shardctl.model.status_changes import by_type, changes, followed_by, rebased


@dataclass(eq=False, slots=True)
class _Shown:
    status: object  # the very dict or model that the hook was given
    obj: StoredObject
    written: Json = field(default_factory=dict)  # by the hook since then

    @property
    def references(self) -> int:
        return sys.getrefcount(self.status)


@dataclass(frozen=True, slots=True)
class StatusEdit:
    patch: Json
    conditions: Callable[[list[Json]], list[Json]] | None = None  # gives the new list for the stored one


class StatusEdits:
    """It lasts for one run of a hook."""

    def __init__(self, resource: Declaration) -> None:
        self._resource = resource
        self._shown: list[_Shown] = []

    def show(self, status: object, obj: StoredObject) -> None:
        """A daemon is shown each version, and may still hold an earlier one. A dict takes no weak reference."""
        written = self._shown[-1].written if self._shown and self._shown[-1].obj is obj else {}
        unheld = _Shown({}, obj).references
        self._shown = [each for each in self._shown if each.references > unheld and each.status is not None]
        self._shown.append(_Shown(status, obj, written))

    def edit(self, status: Any, stored: Json) -> StatusEdit:
        patch = status_patch(self._resource, status, stored)
        shown = next((each for each in self._shown if each.status is status), None) or self._copied(status, patch)
        if shown is None:
            return StatusEdit(patch)
        before = followed_by(self._as_read(status, shown.obj.status, stored), shown.written)
        patch = changes(before, status_patch(self._resource, status, merged(shown.obj.status, shown.written)))
        old, new = by_type(before.get("conditions") or []), by_type(patch.get("conditions"))
        return StatusEdit(patch, None if old is None or new is None else partial(rebased, before=old, after=new))

    def note_written(self, patch: Json) -> None:
        """The hook's later edits are measured from what it has written."""
        for shown in self._shown:
            shown.written = followed_by(shown.written, patch)

    def _copied(self, status: Any, patch: Json) -> _Shown | None:
        """A status with several fields, among them all that the hook has read, counts as an edited copy."""
        if len(patch) < 2 or not self._shown:
            return None
        read = self._shown[-1].obj.status.keys()
        known = None if isinstance(status, dict) or not self._resource.status else self._resource.status.shape.fields
        fields = read if known is None else read & known.keys()
        return self._shown[-1] if fields and fields <= patch.keys() else None

    def _as_read(self, status: Any, read: Json, stored: Json) -> Json:
        """The patch that `status` would make if the hook had not touched it."""
        codec = self._resource.status
        if codec and not isinstance(status, dict):
            with contextlib.suppress(Invalid):
                model = codec.read(read)
                # The defaults of a nested model must not replace what someone has written there since.
                maps = {
                    key: each for key, each in codec.dump(model).items() if isinstance(each, dict) and key in stored
                }
                return maps | codec.patch(model, read)
        return read
