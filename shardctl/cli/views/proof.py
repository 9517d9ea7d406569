"""`check -f`."""

from shardctl.cli.terminal import Lines, count, prose, text
from shardctl.commands.proof import Proof
from shardctl.model.labels import format_labels


def proof_lines(proof: Proof) -> Lines:
    for found in proof.overlaps:
        witness = found.witness
        yield from prose(f"Overlap: {' and '.join(found.shards)}, at priority {found.priority}", style="bold yellow")
        yield from (text(f"  {name} is in {place}") for name, place in zip(found.shards, found.places, strict=True))
        yield text(f"  Both match a {witness.kind} with")
        yield text(f"    name:      {witness.name}")
        if witness.namespace:
            labelled = f", labelled {format_labels(witness.namespace_labels)}" if witness.namespace_labels else ""
            yield text(f"    namespace: {witness.namespace}{labelled}")
        yield text(f"    labels:    {format_labels(witness.labels)}")
        if witness.fields:
            yield text(f"    fields:    {','.join(f'{path}={value}' for path, value in witness.fields.items())}")
        yield text()
    among = f"among {count(proof.shards, 'Shard')}"
    if proof.overlaps:
        total = ("More than " if proof.truncated else "") + count(len(proof.overlaps), "overlap")
        yield from prose(f"{total} {among}. In each pair, narrow a scope or give one Shard a higher priority.")
    else:
        words = f"No overlap {among}: no two of one operator and priority can match the same object."
        yield from prose(words, style="green")
