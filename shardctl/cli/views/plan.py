"""`plan`."""

from collections import defaultdict

from shardctl.cli.terminal import Lines, count, prose, text
from shardctl.cli.views.problems import objects, unseen
from shardctl.commands.preview import Preview
from shardctl.commands.status import ObjectName

_FATES = {"create": "New", "change": "Changed", "keep": "Unchanged"}


def plan_lines(previews: list[Preview]) -> Lines:
    for index, preview in enumerate(previews):
        if index:
            yield text()
        changes = f"{len(preview.changes):,} of {count(preview.objects, 'object')} would change owner"
        yield text(f"Operator {preview.name}: {changes}", "bold")
        for fate, word in _FATES.items():
            if names := sorted(name for name, its in preview.shards.items() if its == fate):
                yield from prose(f"{word}: {', '.join(names)}", 2)
        groups: dict[tuple[bool, str], list[ObjectName]] = defaultdict(list)  # by whether it does harm, and the heading
        for change in preview.changes:
            after = f"{change.unmanaged}, which is unmanaged" if change.unmanaged else change.after or "no owner"
            way = f"From {change.before or 'no owner'} to {after}"
            groups[change.orphans, way].append(change.object)
        for tie in preview.overlaps:
            groups[True, f"New overlap of {', '.join(tie.shards)}, which {tie.shards[0]} wins"].append(tie.object)
        for (harmful, heading), refs in sorted(groups.items()):
            yield text()
            yield from prose(f"{heading}: {count(len(refs), 'object')}", style="bold yellow" if harmful else "bold")
            yield from objects(refs, 20, "-o json")
        yield from unseen(preview.unseen)
