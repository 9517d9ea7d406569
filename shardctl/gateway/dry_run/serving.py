"""Run the operator behind the gateway's own handlers until it has tried nothing new, and make the report."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from shardctl.gateway.dry_run.findings import Findings
from shardctl.gateway.dry_run.observer import Observer
from shardctl.gateway.dry_run.progress import Progress, outcome
from shardctl.gateway.dry_run.recording import RecordingProblems, RecordingTransport
from shardctl.gateway.dry_run.report import Finding, Report
from shardctl.gateway.dry_run.secret_values import SecretValues
from shardctl.gateway.dry_run.share import assume_share, would_be_shards
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.lease_strategy import GatewayStrategy
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.listener import open_listener
from shardctl.gateway.processes import Command, Unfollowed
from shardctl.gateway.router import Router
from shardctl.gateway.serving import GatewayOptions
from shardctl.instance.instance import Instance
from shardctl.kube.client import Client
from shardctl.model.assign import ShardIndex
from shardctl.model.errors import ShardctlError
from shardctl.model.namespaces import NOWHERE
from shardctl.model.objects import Kind
from shardctl.ownership.leases import new_identity, open_leases
from shardctl.tasks import background

FindKinds = Callable[[Client], Awaitable[list[Kind]]]

STOPPED = "The dry run was stopped before it had ended."
_POLL_SECONDS = 0.1
_GONE_SECONDS = 2.0  # a client that closes its last watch and is back sooner than this has not exited
_STDERR = 2


class DryRun:
    """`ended` is set when the run is over. `report` is complete once `serve` has returned."""

    def __init__(self, options: GatewayOptions, find_kinds: FindKinds, timeout: float) -> None:
        self._options = options
        self._find_kinds = find_kinds
        self._deadline = time.monotonic() + timeout
        self._findings, self._secrets = Findings(), SecretValues()
        self._errors = [STOPPED]
        self.ended = asyncio.Event()
        self.report = Report(errors=self._errors)

    @contextlib.asynccontextmanager
    async def serve(self, real: Client) -> AsyncIterator[None]:
        options = self._options
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(open_listener(options.listen))
            transport = RecordingTransport(real.transport, self._findings, self._secrets)
            client = (await stack.enter_async_context(contextlib.aclosing(transport))).client
            partitions = await self._assume_share(client, stack)
            command = listener.command(stdout=_STDERR)
            process, problems = (
                command or Unfollowed(listener.credentials),
                RecordingProblems(partitions, self._findings),
            )
            strategy = GatewayStrategy(partitions, partitions.instance.leases, in_pod=False)
            lifecycle = Lifecycle(partitions, strategy, process, elects_leader=bool(options.leader_leases))
            router = Router(partitions, lifecycle, process, problems, options.leader_leases)
            observer = Observer(partitions, router.handle, self._findings, self._secrets)
            await stack.enter_async_context(listener.serving(observer.handle))
            listener.publish(client.namespace)
            if command:
                stack.callback(command.kill)
                command.start()
            async with background() as tasks:
                tasks.create_task(self._follow(partitions, observer, command))
                yield
            report = self._report(partitions, problems.forbidden)  # what the operator does as it stops is left out
            if command:
                deadline = time.monotonic() + options.settings.drain_timeout
                await command.end(lambda: deadline)
            self.report = await self._secrets.redact(client, report)

    async def _assume_share(self, client: Client, stack: contextlib.AsyncExitStack) -> HeldPartitions:
        options, name = self._options, self._options.request.name
        leases = await stack.enter_async_context(open_leases(client, new_identity(), options.settings.timing))
        tasks = await stack.enter_async_context(background())
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                kinds = await self._find_kinds(client)
                shards = await would_be_shards(client, options.operator, kinds, options.request_for(kinds))
                instance = Instance(client, tasks, leases, options.operator, name, kinds, options.settings, NOWHERE)
                instance.all_shards.by_operator[options.operator] = shards
                instance.shards = ShardIndex(shards.values())
                return await assume_share(instance, shards[name], duties=options.cluster_duties)
        except TimeoutError:
            raise ShardctlError("The share was not known yet at --timeout. Give it longer.") from None

    async def _follow(self, partitions: HeldPartitions, observer: Observer, command: Command | None) -> None:
        health, watched_at, errors = partitions.health, time.monotonic(), None
        kinds = {key.kind for key in partitions.view.objects.values()}
        while errors is None:
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            watched_at = watched_at if health.hung_up else now
            if command:
                exited = "" if command.status is None else f"exited with the status {command.status}"
            else:
                exited = "closed its watches, as it does when it exits," if now > watched_at + _GONE_SECONDS else ""
            progress = Progress(
                quiet=observer.quiet,
                timed_out=now > self._deadline,
                exited=exited,
                connected=observer.last_request is not None,
                listed=bool(observer.listed),
                unread=sorted(kind.name for kind in kinds - observer.listed - observer.fetched),
                locks=observer.locks,
                alive=bool(command or health.open) or now < (observer.last_request or 0) + _GONE_SECONDS,
            )
            errors = outcome(progress)
        self._errors = errors
        self.ended.set()

    def _report(self, partitions: HeldPartitions, problems: list[str]) -> Report:
        """`problems` are those that `shardctl status` would show. Most of them are among the refusals already."""
        findings, shard = self._findings, partitions.instance.shard
        refusals = [*findings.refusals.sorted(), *findings.failures.sorted()]
        known = [each.message.partition(". ")[0] for each in refusals]
        others = [text for text in problems if not text.startswith(("Cannot lead ", *known))]
        changes = findings.changes.sorted()
        changed = {each.key for each in changes}
        return Report(
            shard=partitions.instance.shard_name,
            scope=shard.summary if shard else "",
            objects=len(partitions.view.objects),
            changes=changes,
            refusals=[*refusals, *(Finding("", "", message=text) for text in others)],
            withheld=findings.withheld.sorted(),
            held_back=findings.held_back.sorted(),
            heartbeats=[each for each in findings.heartbeats.sorted() if each.key not in changed],
            errors=self._errors,
        )
