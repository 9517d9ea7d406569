"""make safeguards: take each safeguard out of a copy of the source, and check that its test then fails."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

ROOT = Path(__file__).parents[1]
TEAM_CHART = "manifests/charts/shardctl-shard/templates"


class Safeguard(NamedTuple):
    against: str
    file: str
    text: str
    without: str
    test: str  # a file, and words of the test's name


SAFEGUARDS = [
    Safeguard(
        "a relabel starts the new owner during the old one's hook",
        "shardctl/library/workload.py",
        "            await asyncio.wait([served.turn])",
        "            served.turn = None",
        "tests/instance/test_ownership.py relabel_waits",
    ),
    Safeguard(
        "a timer runs beside its object's other hooks",
        "shardctl/library/dispatcher.py",
        "if served.turn or next(iter(line)) != job:",
        "if next(iter(line)) != job:",
        "tests/library/test_timers.py never_overlap",
    ),
    Safeguard(
        "a handover leaves a thread or a daemon running",
        "shardctl/library/workload.py",
        "        if not served.unfinished.blocking:\n",
        "        if True:\n",
        "tests/library/test_threads.py waits_for_a_thread",
    ),
    Safeguard(
        "finalize runs beside a daemon",
        "shardctl/library/unfinished.py",
        'self.add(task, f"the daemon {name}")',
        "pass",
        "tests/library/test_daemons.py awaited_first",
    ),
    Safeguard(
        "a thread that has timed out keeps a worker",
        "shardctl/library/dispatcher.py",
        "if unfinished.blocking or not all(",
        "if not all(",
        "tests/library/test_threads.py waits_for_a_thread",
    ),
    Safeguard(
        "a thread outlasts its Lease",
        "shardctl/library/watchdog.py",
        "if late and now >= lease.last_moment:",
        "if False:",
        "tests/library/test_threads.py process_ends",
    ),
    Safeguard(
        "a stripped claim is not put back",
        "shardctl/instance/gate.py",
        "if owned.phase.needs_claim:",
        "if False:",
        "tests/instance/test_stripped_claims.py waits_for_its_thread",
    ),
    Safeguard(
        "a stripped object is claimed at once",
        "shardctl/instance/gate.py",
        "return 0 if since is None else",
        "return 0 if True else",
        "tests/instance/test_stripped_claims.py cut_off",
    ),
    Safeguard(
        "a strip that leaves no trace passes for a new object",
        "shardctl/instance/candidates.py",
        "uid in self._departed or ",
        "",
        "tests/instance/test_stripped_claims.py leaves_no_trace",
    ),
    Safeguard(
        "a leftover marker skips the wait",
        "shardctl/model/stripping.py",
        "not obj.meta.annotations.get(marks.restamp, CLAIMED).startswith(CLAIMED)",
        "marks.restamp in obj.meta.annotations",
        "tests/instance/test_stripped_claims.py left_over",
    ),
    Safeguard(
        "a hook starts on an object that may be deleted",
        "shardctl/library/dispatcher.py",
        "if served.owned.restoring:",
        "if False:",
        "tests/instance/test_stripped_claims.py yet_to_read",
    ),
    Safeguard(
        "a blocked instance keeps its Lease from its standby",
        "shardctl/ownership/renewal.py",
        "if blocked_since and lease.stays_blocked and lease.asked_by:",
        "if False:",
        "tests/instance/test_giving_way.py standby_takes_over",
    ),
    Safeguard(
        "a log that nobody reads blocks the event loop",
        "shardctl/telemetry/spool.py",
        "if stream.seekable():",
        "if True:",
        "tests/instance/test_giving_way.py nobody_reads",
    ),
    Safeguard(
        "a drain frees the Lease under a thread",
        "shardctl/library/workload.py",
        "self._partition.lease.work_left = True",
        "pass",
        "tests/library/test_threads.py drain_leaves",
    ),
    Safeguard(
        "a daemon is given a spec that was refused",
        "shardctl/library/served.py",
        "not (primary.has_rules and primary.edited(accepted, self.obj))",
        "True",
        "tests/library/test_typed.py never_see",
    ),
    Safeguard(
        "an instance is sent another shard's objects",
        "shardctl/instance/caches.py",
        "Query(kind).of_part(state.marks.claim, str(me))",
        "Query(kind, Query(kind).labels.parse(state.marks.claim))",
        "tests/instance/test_ownership.py sent_only_its_own",
    ),
    Safeguard(
        "a cluster-scoped read makes the cache span the cluster",
        "shardctl/cache/cache.py",
        "if not self.query.kind.namespaced and namespaces != NOWHERE:",
        "if self._purpose == 'reads':",
        "scenarios/test_team_namespaces.py forbidden",
    ),
    Safeguard(
        "a dependent wakes an object that the selector has dropped",
        "shardctl/model/step.py",
        "if leaving or due != me:",
        "if leaving:",
        "scenarios/test_dependents.py banana",
    ),
    Safeguard(
        "two singletons of the same second both win",
        "shardctl/library/singleton.py",
        'or "", obj.meta.name, obj.meta.namespace',
        'or "", "", ""',
        "scenarios/test_invalid_objects.py agrees",
    ),
    Safeguard(
        "deleting one object prunes another's children",
        "shardctl/model/parentage.py",
        "return digest(*kind, *key)",
        "return digest(*kind, key[0])",
        "scenarios/test_invalid_objects.py pruning",
    ),
    Safeguard(
        "our own child is an error while the cache is behind",
        "shardctl/library/children/applying.py",
        "family.judge(live), adopt=adopt):",
        "family.judge(live), adopt=adopt) and not attempt:",
        "scenarios/test_cluster_scoped_children.py ours",
    ),
    Safeguard(
        "someone else's child is overwritten",
        "shardctl/library/children/applying.py",
        "return adopt or known",
        "return True",
        "scenarios/test_cluster_scoped_children.py someone_else",
    ),
    Safeguard(
        "data loss: a copy of a child's labels passes for a child",
        "shardctl/model/parentage.py",
        "marks.prefix in stampers",
        "True",
        "scenarios/test_copies.py wake_nobody",
    ),
    Safeguard(
        "data loss: a seal fits a copy",
        "shardctl/model/parentage.py",
        "digest(self.stamp, *child.kind.group_kind, *child.key)",
        "digest(self.stamp)",
        "scenarios/test_copies.py wake_nobody",
    ),
    Safeguard(
        "data loss: a child that something else controls is pruned",
        "shardctl/model/parentage.py",
        "for owner in others:",
        "for owner in ():",
        "scenarios/test_copies.py taken_control",
    ),
    Safeguard(
        "data loss: a child that was let go is deleted",
        "shardctl/model/child_marks.py",
        "return parent.marks.let_go in child.meta.labels",
        "return False",
        "scenarios/test_letting_go.py hook_lets_go",
    ),
    Safeguard(
        "data loss: a Namespace takes a child that was let go with it",
        "shardctl/library/children/sweeping.py",
        "if child.kind == NAMESPACE and",
        "if False and",
        "scenarios/test_letting_go.py namespace_that_holds",
    ),
    Safeguard(
        "data loss: an orphan deletion goes unnoticed",
        "shardctl/model/propagation.py",
        ', "orphan": Propagation.ORPHAN',
        "",
        "scenarios/test_garbage_collection.py second_deletion",
    ),
    Safeguard(
        "data loss: a deletion that nobody saw is taken for Background",
        "shardctl/library/steps.py",
        " and await shows_no_orphaning(family)",
        "",
        "scenarios/test_garbage_collection.py no_instance_saw",
    ),
    Safeguard(
        "data loss: a hook puts back a reference that the collector took off",
        "shardctl/library/children/family.py",
        "if hold is not Hold.REFERENCE or parent.propagation or parent.is_owner_of(child):",
        "if True:",
        "scenarios/test_garbage_collection.py watches_lag",
    ),
    Safeguard(
        "data loss: an apply from a stale cache puts a reference back",
        "shardctl/library/children/converging.py",
        ', "resourceVersion": live.meta.resource_version',
        "",
        "scenarios/test_garbage_collection.py watches_lag",
    ),
    Safeguard(
        "data loss: a foreground deletion takes a release's Secrets first",
        "shardctl/model/child_marks.py",
        " and not is_release",
        "",
        "tests/model/test_parentage.py what_deletes_a_child",
    ),
    Safeguard(
        "data loss: a playbook's shared and applied children go with their parent",
        "shardctl/model/child_marks.py",
        "if outlives_under_sdk(child, parent):",
        "if False:",
        "scenarios/test_ansible_children.py far_and_applied",
    ),
    Safeguard(
        "data loss: a reference from an earlier version deletes an applied child",
        "shardctl/library/children/orphaning.py",
        "if must_stay and",
        "if False and",
        "scenarios/test_ansible_children.py before_its_next_run",
    ),
    Safeguard(
        "data loss: a failed install's leftover is deleted though it is someone else's",
        "shardctl/drivers/helm/leftovers.py",
        " or is_taken(live, made, parent_uid)",
        "",
        "tests/drivers/test_helm_leftovers.py fixes_a_first_install",
    ),
    Safeguard(
        "two owners: a run outlives its instance",
        "shardctl/supervisor/watchdog.py",
        "kill_program(os.getpid(), sys.argv[1])",
        "pass",
        "tests/test_supervisor.py nothing_outlives",
    ),
    Safeguard(
        "data loss: an uninstall deletes what has become someone else's",
        "shardctl/drivers/helm/undoing.py",
        "if live and is_taken(",
        "if False and is_taken(",
        "scenarios/test_garbage_collection.py an_uninstall_spares",
    ),
    Safeguard(
        "data loss: an orphaned release is uninstalled",
        "shardctl/drivers/helm/driver.py",
        'in ("Orphan", "Unknown")',
        "in ()",
        "scenarios/test_garbage_collection.py helm_release",
    ),
    Safeguard(
        "an object that matches no shard goes unreported",
        "shardctl/inspection/problems.py",
        'found.append(Finding(Cause.UNOWNED, "", obj, verdict))',
        "pass",
        "tests/coordinator/test_report.py matches_no_shard",
    ),
    Safeguard(
        "a shard with no pod goes unreported",
        "shardctl/inspection/problems.py",
        "problems.append(Problem(Cause.NO_LIVE_INSTANCE, shard.name, message, remedy))",
        "pass",
        "tests/coordinator/test_report.py ready_follows",
    ),
    Safeguard(
        "an unowned object raises no alert",
        "manifests/charts/shardctl/files/alerts.yaml",
        "Unowned:",
        "Other:",
        "tests/charts/test_platform_chart.py has_an_alert",
    ),
    Safeguard(
        "an empty flag or variable means everything",
        "shardctl/cli/serving.py",
        'if not text.strip(", \\t\\r\\n"):',
        "if False:",
        "tests/cli/test_run.py wrong_scope",
    ),
    Safeguard(
        "an empty value in the chart means everything",
        f"{TEAM_CHART}/checks.yaml",
        "{{- range $empty }}",
        "{{- range list }}",
        "tests/charts/test_team_chart.py wrong_values",
    ),
    Safeguard(
        "a second install steals objects",
        "shardctl/model/assign.py",
        "winner, *others = matching",
        "*others, winner = matching",
        "tests/instance/test_ownership.py steals_nothing",
    ),
    Safeguard(
        "an overlap goes unreported",
        "shardctl/inspection/problems.py",
        "if verdict.overlap and verdict.winner:",
        "if False:",
        "tests/coordinator/test_report.py an_overlap",
    ),
    Safeguard(
        "the old instance keeps its connections",
        "shardctl/library/workload.py",
        "self._steps.hand_over(served, trigger, deadline)",
        "asyncio.sleep(0)",
        "tests/instance/test_ownership.py relabel_waits",
    ),
    Safeguard(
        "an object that no shard selects hangs on its finalizer in silence",
        "shardctl/inspection/problems.py",
        "if obj.meta.deletion_timestamp and marks(self.operator).finalizer in obj.meta.finalizers:",
        "if False:",
        "tests/coordinator/test_report.py no_shard_can_finish",
    ),
    Safeguard(
        "a namespace deletion hangs, and nothing says that the rights are gone",
        "shardctl/instance/partition.py",
        "PROBLEMS: lines or None",
        "PROBLEMS: None",
        "tests/coordinator/test_report.py took_the_rights_away",
    ),
    Safeguard(
        "a stamp on the pod template restarts the database",
        "shardctl/library/children/applying.py",
        '        labels = (metadata.get("labels") or {}) | self._served.as_parent.stamps\n',
        '        labels = (metadata.get("labels") or {}) | self._served.as_parent.stamps\n'
        '        wanted["spec"]["template"]["metadata"]["labels"] |= self._served.as_parent.stamps\n',
        "tests/library/test_children.py left_alone_by_a_restart",
    ),
    Safeguard(
        "a parent's GitOps labels are copied to its children",
        "shardctl/library/children/applying.py",
        '(metadata.get("labels") or {}) | self._served.as_parent.stamps',
        "self._served.obj.meta.labels | self._served.as_parent.stamps",
        "tests/library/test_children.py left_alone_by_a_restart",
    ),
    Safeguard(
        "the filtered cache says that another shard's object is not found",
        "shardctl/library/reader.py",
        "found = await self._client.get(resolved, key)",
        "found = None",
        "tests/library/test_context.py filtered_cache_lacks",
    ),
    Safeguard(
        "one forbidden namespace stops the others",
        "shardctl/cache/cache.py",
        "time.monotonic() >= self._last_started + _PATIENCE_SECONDS or self.tried",
        "self.complete",
        "tests/instance/test_ownership.py forbidden_namespace",
    ),
    Safeguard(
        "a new namespace needs a restart",
        "shardctl/coordinator/namespaces.py",
        "await wait(changed, None if written else view.timing.retry)",
        "return",
        "tests/coordinator/test_report.py resolved_live",
    ),
    Safeguard(
        "an edit to a Shard needs a restart",
        "shardctl/instance/instance.py",
        "if operator == self.state.operator and matters:",
        "if False:",
        "tests/instance/test_ownership.py applies_live",
    ),
    Safeguard(
        "two releases collide on cluster-scoped names",
        f"{TEAM_CHART}/rbac.yaml",
        'printf "shardctl:%s:%s" .Release.Namespace .Release.Name',
        '"shardctl"',
        "tests/charts/test_team_chart.py share_no_object",
    ),
    Safeguard(
        "a late write passes the fence",
        f"{TEAM_CHART}/fence.yaml",
        'variables.pods.exists(pod, variables.holder.startsWith(pod + "_"))',
        "size(variables.pods) > 0",
        "scenarios/test_fence.py ten_writes",
    ),
    Safeguard(
        "a late apply passes the fence as a restamp",
        f"{TEAM_CHART}/_fence.tpl",
        " && variables.onlyMetadata ?",
        " ?",
        "tests/charts/test_fence.py own_lease",
    ),
    Safeguard(
        "a reinstalled fence goes by stale Leases",
        f"{TEAM_CHART}/fence-anchor.yaml",
        '"helm.sh/resource-policy" "keep" ',
        "",
        "tests/charts/test_fence.py comes_back",
    ),
    Safeguard(
        "kept rights go before the namespace's objects",
        "shardctl/coordinator/rights.py",
        "if shard and role.meta.deletion_timestamp and await",
        "if False and await",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "kept rights cannot be revoked in a living namespace",
        "shardctl/coordinator/rights.py",
        "if not any(obj.meta.deletion_timestamp for obj in found):",
        "if False:",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "kept rights outlast the platform",
        "manifests/charts/shardctl/templates/let-go.yaml",
        '"--rights-only" "--yes"',
        '"--rights-only" "--dry-run"',
        "scenarios/test_namespace_deletion.py no_way_out",
    ),
    Safeguard(
        "an uninstall deletes the CRD",
        "manifests/charts/shardctl/templates/crd.yaml",
        '"helm.sh/resource-policy" "keep"',
        "",
        "tests/charts/test_platform_chart.py is_kept",
    ),
    Safeguard(
        "a scale-down leaves stale claims",
        "shardctl/coordinator/leader.py",
        "sweeps.start([partition])",
        "pass",
        "tests/coordinator/test_repair.py retired_partition",
    ),
    Safeguard(
        "a sys.exit() in a hook goes unlogged and unretried",
        "shardctl/library/hooks.py",
        "except BaseException as error:",
        "except FloatingPointError as error:",
        "tests/instance/test_hook_failures.py whatever",
    ),
    Safeguard(
        "a sys.exit() in a hook's task ends the process",
        "shardctl/tasks.py",
        "contextlib.suppress(SystemExit, KeyboardInterrupt)",
        "contextlib.suppress()",
        "tests/instance/test_hook_failures.py whatever",
    ),
    Safeguard(
        "polling hooks starve the other objects",
        "shardctl/instance/queue.py",
        "lambda: self.add(key, cause, backlog=True)",
        "lambda: self.add(key, cause)",
        "tests/instance/test_fairness.py starve",
    ),
    Safeguard(
        "a late write lands after the handover",
        "shardctl/instance/stopping.py",
        "await owned.writes.settled()",
        "pass",
        "tests/instance/test_late_writes.py handover_waits_for_the_write",
    ),
    Safeguard(
        "a late write lands after the Lease is freed",
        "shardctl/kube/writes.py",
        "return bool(self._unanswered or self.in_doubt)",
        "return False",
        "tests/instance/test_late_writes.py leaves_the_lease",
    ),
    Safeguard(
        "a late write whose answer was lost is forgotten",
        "shardctl/kube/writes.py",
        "if sent and not answered:",
        "if False:",
        "tests/instance/test_late_writes.py answer_was_lost",
    ),
    Safeguard(
        "a release that admission undid counts as done",
        "shardctl/ownership/claims.py",
        "if answer and answer.meta.labels.get(marks.claim) != claim:",
        "if False:",
        "tests/instance/test_admission.py undone",
    ),
    Safeguard(
        "a claim outside the note drains the whole partition",
        "shardctl/coordinator/repair.py",
        "if sighting and (reach := sighting.lease.reach):",
        "if sighting and (reach := None):",
        "tests/instance/test_reach.py another_teams",
    ),
    Safeguard(
        "a claim outside the note is served while it is being removed",
        "shardctl/instance/gate.py",
        "Event.SEEN_UNNOTED if unnoted else Event.SEEN",
        "Event.SEEN",
        "tests/instance/test_reach.py just_noted",
    ),
    Safeguard(
        "a claim outside the note is trusted by the next holder",
        "shardctl/instance/partition.py",
        "gate.partition.caches.vouched(self._covered, gate.trusted)",
        "None",
        "tests/instance/test_reach.py never_listed",
    ),
    Safeguard(
        "a claim outside the note is served when its release is refused",
        "shardctl/instance/claiming.py",
        "(first or await self._none_has_landed(owned))",
        "True",
        "tests/instance/test_reach.py own_release",
    ),
    Safeguard(
        "a status write is lost when the subresource is added",
        "shardctl/kube/client.py",
        "if had_status or merged(",
        "if True or merged(",
        "tests/instance/test_changing_kinds.py status_writes_land",
    ),
    Safeguard(
        "a restore of etcd leaves two owners",
        "shardctl/ownership/renewal.py",
        '[{"op": "test", "path": "/spec/renewTime", "value": micro_time(lease.renewed)}]',
        "[]",
        "tests/ownership/test_restore.py went_back",
    ),
    Safeguard(
        "a throttled renewal competes with the instance's own hooks",
        "shardctl/library/dispatcher.py",
        "while lease.failure and lease.failure.status == 429:",
        "while False:",
        "tests/instance/test_throttling.py keeps_its_pace",
    ),
    Safeguard(
        "a Secret's value reaches an Event",
        "shardctl/library/witness.py",
        "text_of(self.redact(error_text(error)))",
        "text_of(error_text(error))",
        "tests/cli/test_failures.py own_namespace_alone",
    ),
    Safeguard(
        "a flood of failures floods the API server with Events",
        "shardctl/instance/failures.py",
        "await self._state.event_pace.turn(1 / (",
        "await self._state.event_pace.turn(0 / (",
        "tests/cli/test_failures.py bounded_rate",
    ),
    Safeguard(
        "one namespace that hangs stalls the others",
        "shardctl/cache/cache.py",
        "return time.monotonic() >= self._last_started + _PATIENCE_SECONDS or self.tried",
        "return self.tried",
        "tests/instance/test_throttling.py lists_hang",
    ),
    Safeguard(
        "a gateway's operator writes the children of another's object",
        "shardctl/gateway/authorize.py",
        "            return Refuse(Rule.NOT_OWNER, hidden[0].why)\n",
        "            pass\n",
        "tests/gateway/test_writes.py nearest_primary",
    ),
    Safeguard(
        "a gateway's operator deletes the children of another's object",
        "shardctl/gateway/authorize.py",
        "        return Withhold(hidden_parents[0].why)\n",
        "        pass\n",
        "tests/gateway/test_writes.py nearest_primary",
    ),
    Safeguard(
        "a gateway's operator deletes another's ownerless children",
        "shardctl/gateway/parents.py",
        "if obj.meta.uid not in ours]",
        "if False]",
        "tests/gateway/test_deletes.py goes_by_what",
    ),
    Safeguard(
        "a gateway releases an object that its operator still has",
        "shardctl/gateway/workload.py",
        "while share.view.may_have(owned.obj.meta.uid):",
        "while False:",
        "tests/gateway/test_moves.py exit_is_the_drain",
    ),
    Safeguard(
        "a gateway shows a running operator an object that arrives",
        "shardctl/gateway/view.py",
        "return uid in self.objects or uid in self.deleted",
        "return True",
        "tests/gateway/test_moves.py neither_sees",
    ),
    Safeguard(
        "a gateway passes a stripped claim on as a deletion",
        "shardctl/gateway/watches.py",
        'event.type == "DELETED" and not await self._has_left(event, slot)',
        "False",
        "tests/gateway/test_moves.py restart_nothing",
    ),
    Safeguard(
        "a gateway leaves an object with a stripped claim out of a list",
        "shardctl/gateway/listing.py",
        "missing = self._shown_in(targets)",
        "missing = {}",
        "tests/gateway/test_moves.py cannot_be_put_back",
    ),
    Safeguard(
        "a gateway's standby leads before it has listed again",
        "shardctl/gateway/lifecycle.py",
        "calm and not +share.view.behind",
        "True",
        "tests/gateway/test_process.py leads_exactly",
    ),
    Safeguard(
        "a gateway takes a Lease for an operator that has never asked",
        "shardctl/gateway/competing.py",
        " or not self._share.health.present",
        "",
        "tests/gateway/test_leases.py never_asks",
    ),
    Safeguard(
        "a gateway takes the Leases of a pod that is being replaced",
        "shardctl/gateway/competing.py",
        "return name in firsts or reserved[name].first in mine",
        "return True",
        "tests/gateway/test_leases.py deletes_its_pod",
    ),
    Safeguard(
        "a gateway releases an object with a write under way",
        "shardctl/gateway/writing.py",
        "return found[1].writes",
        "return found[0].lease.writes",
        "tests/gateway/test_writes.py hung_up",
    ),
    Safeguard(
        "a gateway's operator drops the claim with an update",
        "shardctl/gateway/writing.py",
        "request.body = keeping_hidden(",
        "keeping_hidden(",
        "tests/gateway/test_writes.py no_write_changes",
    ),
    Safeguard(
        "a gateway says that another shard's object is not found",
        "shardctl/gateway/reading.py",
        "raise Refused(Rule.NOT_OWNER, parent.why)",
        "raise ApiError(404, 'NotFound', 'gone')",
        "tests/gateway/test_reads.py names_the_owner",
    ),
    Safeguard(
        "a gateway shows parents whose children it cannot show",
        "shardctl/gateway/namespaces.py",
        "return {denial.namespace for denial in self._record.forbidden}\n",
        "return set()\n",
        "tests/gateway/test_reads.py forbidden_namespace",
    ),
    Safeguard(
        "a gateway's restart reads as deletions",
        "shardctl/gateway/lifecycle.py",
        "if process.has_cache:  #",
        "if False:  #",
        "tests/gateway/test_process.py after_a_restart",
    ),
]


def outcome(safeguard):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "source")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        source = copy / safeguard.file
        source.write_text(source.read_text().replace(safeguard.text, safeguard.without))
        file, words = safeguard.test.split()
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", "--show-capture=no", file, "-k", words]
        done = subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": copy}, capture_output=True, text=True)
    return "1 failed" in done.stdout, next((line for line in done.stdout.splitlines() if line.startswith("E ")), "")


@click.command()
@click.argument("words", default="")
def main(words):
    """Check the safeguards whose description has WORDS, or all. A test may wait a minute before it fails."""
    chosen = [each for each in SAFEGUARDS if words in each.against]
    missed = 0
    with ThreadPoolExecutor(4) as pool:
        for safeguard, (caught, why) in zip(chosen, pool.map(outcome, chosen), strict=True):
            click.echo(f"{'caught' if caught else 'MISSED'}  {safeguard.against}\n        {why[4:150]}")
            missed += not caught
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
