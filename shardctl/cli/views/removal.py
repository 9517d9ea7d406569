"""`remove` and `uninstall`: what they will do, and what they did."""

from shardctl.cli.terminal import Lines, count, prose, text
from shardctl.cli.views.advice import step_lines
from shardctl.cli.views.problems import objects
from shardctl.commands.removal import Removed, Uninstalled


def removal_intent(plan: Removed) -> Lines:
    name = f"{plan.operator}.{plan.shard}"
    lead = f"This deletes the Shard {name}, and frees" if plan.exists else f"The Shard {name} is gone. This frees"
    yield from prose(f"{lead} its {count(plan.objects, 'object')}. No object is deleted.", style="bold")
    for heir, number in plan.to.items():
        yield from prose(f"{count(number, 'object')} will go to {heir}.", 2)
    if plan.unowned:
        yield from prose(f"{count(plan.unowned, 'object')} will have no owner.", 2, "yellow")
    if plan.unfinalized:
        yield from prose(
            "These are being deleted. They keep their finalizer until some shard finalizes them:", 2, "yellow"
        )
        yield from objects(plan.unfinalized, 20, "shardctl remove --dry-run -o json")
    if plan.instances:
        yield from prose(f"Its {count(len(plan.instances), 'live instance')} will hand over, and then idle.", 2)
    if plan.advice:
        yield text()
        yield from prose(
            f"To leave none unowned, follow these steps instead. They choose {plan.advice.to}.", style="bold"
        )
        yield from step_lines(plan.advice.steps)
        yield from prose("For another shard, `shardctl move --dry-run` gives the steps.")
    elif plan.unowned:
        yield text()
        yield from prose("To leave none unowned, first add a Shard that covers them, or use `shardctl move`.")


def removal_lines(result: Removed) -> Lines:
    if result.done:
        yield text(f"Shard {result.operator}.{result.shard} removed, {count(result.objects, 'object')} freed")
    else:
        yield from removal_intent(result)
    if result.afterwards and (result.done or not result.advice):
        yield text("Afterwards:")
        yield from step_lines(result.afterwards)


def uninstall_intent(plan: Uninstalled) -> Lines:
    yield from prose(f"This takes the operator {plan.operator} out of shardctl. No object is deleted.", style="bold")
    kinds = f" ({', '.join(plan.kinds)})" if plan.kinds else ""
    yield from prose(f"Its claims and finalizers are stripped from {count(plan.objects, 'object')}{kinds}.", 2)
    shards = f" ({', '.join(plan.shards)})" if plan.shards else ""
    yield from prose(
        f"It deletes {count(len(plan.shards), 'Shard')}{shards} and {count(len(plan.leases), 'Lease')}.", 2
    )
    if plan.roles is None:
        words = "You may not list Roles. If no coordinator runs, have an administrator run this with --rights-only."
        yield from prose(words, 2, "yellow")
    elif plan.roles:
        yield from prose(f"The coordinator's finalizer is stripped from {_roles(plan.roles)}.", 2)
    if plan.terminating:
        words = "These are being deleted. It takes --skip-finalize to go on, and they then go with no finalize hook:"
        yield from prose(words, 2, "yellow")
        yield from objects(plan.unfinalized, 20, "shardctl uninstall --dry-run -o json")


def uninstall_lines(result: Uninstalled) -> Lines:
    if not result.done:
        return uninstall_intent(result)
    return [text(f"Operator {result.operator} uninstalled, {count(result.objects, 'object')} freed")]


def rights_intent(roles: int) -> Lines:
    yield from prose(f"This strips the coordinator's finalizer from {_roles(roles)}.", style="bold")
    yield from prose("A coordinator that is running, and keeps rights, puts it back.", 2)


def rights_lines(roles: int, *, done: bool) -> Lines:
    return [text(f"Finalizer stripped from {_roles(roles)}")] if done else rights_intent(roles)


def _roles(number: int) -> str:
    return "1 Role or RoleBinding" if number == 1 else f"{number:,} Roles and RoleBindings"
