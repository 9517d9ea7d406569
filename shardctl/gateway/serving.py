"""`shardctl gateway`: an instance, an API server on loopback, and the operator's process if COMMAND is given."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shardctl.gateway.endpoint import Credentials
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.lease_strategy import GatewayStrategy
from shardctl.gateway.lifecycle import Lifecycle, process_start
from shardctl.gateway.listener import ListenOptions, open_listener
from shardctl.gateway.parents import Parents
from shardctl.gateway.problems import Problems
from shardctl.gateway.processes import Command, OperatorProcess, Pod
from shardctl.gateway.router import Router
from shardctl.gateway.workload import GatewayWorkload
from shardctl.instance.competing import competing
from shardctl.instance.instance import Settings, open_instance
from shardctl.instance.registration import ShardRequest
from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.objects import Kind
from shardctl.model.shard import SHARD, HashBy
from shardctl.tasks import background
from shardctl.telemetry.logs import log


@dataclass(frozen=True)
class GatewayOptions:
    operator: str
    request: ShardRequest
    settings: Settings
    listen: ListenOptions
    leader_leases: Sequence[str]
    restart_pod: bool
    cluster_duties: bool

    def request_for(self, kinds: list[Kind]) -> ShardRequest:
        """Objects of several kinds usually refer to each other, within a namespace."""
        return replace(self.request, default_hash=HashBy.NAMESPACE if len(kinds) > 1 else HashBy.NAME)


class GatewayService:
    """`ended` is set when COMMAND exits by itself, and `status` is then its exit status."""

    def __init__(self, options: GatewayOptions) -> None:
        self._options = options
        self._pod = os.environ.get("POD_NAME", "").strip()
        if options.restart_pod and (options.listen.command or not self._pod):
            raise BadInput(
                "--restart-pod is for a sidecar, which has no COMMAND and has its pod's name in POD_NAME. "
                "Set that from metadata.name, or leave the flag out."
            )
        self.ended = asyncio.Event()
        self.status = 0

    @contextlib.asynccontextmanager
    async def serve(self, client: Client, kinds: list[Kind]) -> AsyncIterator[None]:
        options = self._options
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(open_listener(options.listen))
            selectors, request = dict.fromkeys(kinds, Selector()), options.request_for(kinds)
            opening = open_instance(client, options.operator, selectors, request, options.settings)
            instance = await stack.enter_async_context(opening)

            partitions = HeldPartitions(
                instance, await process_start(client), instance.review, duties=options.cluster_duties
            )
            if listener.credentials.reused:  # a client may resume a watch that the last gateway served
                partitions.cursors.forgotten = (await client.snapshot(Query(SHARD, metadata_only=True)))[1]
            instance.on_change = partitions.changes.notify
            stack.enter_context(client.restore_detector.on_restore_suspected(partitions.forget_history))
            process, problems = listener.command() or self._beside(client, listener.credentials), Problems(partitions)
            strategy = GatewayStrategy(partitions, instance.leases, in_pod=options.restart_pod)
            lifecycle = Lifecycle(partitions, strategy, process, elects_leader=bool(options.leader_leases))
            router = Router(partitions, lifecycle, process, problems, options.leader_leases)

            await stack.enter_async_context(listener.serving(router.handle))
            await stack.enter_async_context(competing(instance, partial(GatewayWorkload, partitions), strategy))
            listener.publish(client.namespace)
            async with background() as tasks:
                if isinstance(process, Command):
                    stack.callback(process.kill)
                    process.start()
                    tasks.create_task(self._exit_with(process, lifecycle, router))
                tasks.create_task(lifecycle.run())
                tasks.create_task(partitions.namespaces.follow(partitions.arrives_by_restart))
                tasks.create_task(problems.keep_reporting(lambda: lifecycle.stuck))
                tasks.create_task(problems.recheck(Parents(partitions).look_up))
                tasks.create_task(problems.lift_refusals(can_restart=process.can_end))
                yield
            await lifecycle.stop()

    def _beside(self, client: Client, credentials: Credentials) -> OperatorProcess:
        return Pod(credentials, client, self._pod) if self._options.restart_pod else OperatorProcess(credentials)

    async def _exit_with(self, command: Command, lifecycle: Lifecycle, router: Router) -> None:
        while (status := await command.exited()) and lifecycle.kept_waiting:
            log.info("the operator exited as its first list had to wait, so it is started again")
            lifecycle.kept_waiting = False
            command.kill()
            command.start()
        self.status = status
        if self.status and not router.used:
            log.warning(
                "the operator exited without having sent the gateway a request",
                cause="If it asked for a token file: it reads only a pod's credentials, and ignores KUBECONFIG.",
                remedy="Give it its own flag, as in: -- sh -c 'exec ./operator --kubeconfig \"$KUBECONFIG\"'. "
                "If it has none, run the gateway as its sidecar, with the chart.",
            )
        self.ended.set()
