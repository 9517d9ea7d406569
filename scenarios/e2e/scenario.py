"""The test's steps: moves, rollouts and killed pods. After each, every edit must be reconciled, by one writer."""

import contextlib
import time

import click

from scenarios.e2e.edits import Edits, two_writers
from scenarios.e2e.installation import OBJECTS, OPERATORS, SYSTEM
from shardctl.testing import wait_for
from tests.kit import CLAIM, site

EACH = 12  # objects for each team. Their names hash to all of the six partitions
TIMEOUT_SECONDS = 300
TARGET_SECONDS = 10
# PID 1 ignores a SIGKILL from inside its container. With a CPU limit of zero, the kernel sends the signal instead.
KILL = "import resource; resource.prlimit(1, resource.RLIMIT_CPU, (0, 0))"


class Scenario:
    def __init__(self, installation, language, *, moves, apart, calm):
        self.cluster, self.language = installation, language
        self.moves, self.apart, self.calm = moves, apart, calm
        self.teams = {team: [f"{team}{number}" for number in range(EACH)] for team in "ab"}
        self.failures = []
        self._mover_team = "a"  # the team that has the Site named mover

    def run(self):
        cluster = self.cluster
        sites = [site(name, OBJECTS, {"edit": "0"}, team=team) for team, names in self.teams.items() for name in names]
        cluster.apply(*sites, site("mover", OBJECTS, {"edit": "0"}, team="a"))
        try:
            for team in self.teams:
                cluster.install_team(team, self.language)
            wait_for(lambda: len(self._children()) == len(sites) + 1, TIMEOUT_SECONDS, "the first reconciles")
            children = {name: each["metadata"]["uid"] for name, each in self._children().items()}
            with Edits(cluster.kubeconfig, [*self.teams["a"], *self.teams["b"], "mover"]) as self.edits:
                self._one_pod_for_each_team()
                self._three_replicas()
                self.edits.paused = True
                wait_for(self._is_all_served, TIMEOUT_SECONDS, "every child to have the last edit")
            if children != {name: each["metadata"]["uid"] for name, each in self._children().items()}:
                self.failures.append("a child was deleted, and made again")
            self.failures += self.edits.violations
            click.echo(f"{len(self.edits.served):8} edits served")
        finally:
            cluster.helm(
                "uninstall", *self.teams, "-n", OPERATORS, "--ignore-not-found", "--wait", "--cascade=foreground"
            )
            for each in cluster.get("sites", "-n", OBJECTS)["items"]:
                cluster.kubectl(
                    "patch",
                    "site",
                    each["metadata"]["name"],
                    "-n",
                    OBJECTS,
                    "--type=merge",
                    "-p",
                    '{"metadata": {"finalizers": null}}',
                )
            cluster.kubectl("delete", "sites,configmaps", "--all", "-n", OBJECTS)
        return self.failures

    def _one_pod_for_each_team(self):
        waits = []
        for number in range(1, self.moves + 1):
            began = time.monotonic()
            waits.append(self._step(f"move {number}", self._move))
            time.sleep(max(0, began + self.apart - time.monotonic()))  # sets the rate of moves
        half = len(waits) // 2
        if waits and max(waits) > TARGET_SECONDS:
            self.failures.append(
                f"a move stopped other objects for {max(waits):.1f} s, over the target of {TARGET_SECONDS}"
            )
        if half and min(waits[-half:]) > max(waits[:half]) + 1:
            self.failures.append("the later moves stop other objects for longer than the earlier ones")
        for name, action in self._faults(webhook=self.language == "go").items():
            self._step(name, action)

    def _three_replicas(self):
        self.cluster.install_team("a", self.language, replicas=3, shard={"partitions": 6})
        steps = {"start": lambda: None, "move": self._move, **self._faults(webhook=self.language == "go")}
        for name, action in steps.items():
            self._step(f"3 replicas: {name}", action, replicas=3)

    def _faults(self, *, webhook):
        return ({"moves behind a webhook": self._move_behind_webhook} if webhook else {}) | {
            "rollout": self._roll_out,
            "rollout to a wrong image": self._roll_out_wrong_image,
            "deleted pod": self._delete_pod,
            "killed container" if self.language == "python" else "killed sidecar": self._kill,
        }

    def _step(self, name, action, replicas=1):
        began = time.monotonic()
        action()
        settled = wait_for(lambda: self._layout(replicas), TIMEOUT_SECONDS, f"the pods to settle after the {name}")
        self._await_served()
        if replicas > 1:
            time.sleep(self.calm)  # no pod or Lease holder may change in this time
            if self._layout(replicas) != settled:
                self.failures.append(f"{name}: the replicas did not stay settled")
        waits = {team: self.edits.longest_wait(names, began) for team, names in self.teams.items()}
        self.failures += (f"{name}: {each}" for each in two_writers(self.cluster.take_journal()))
        click.echo(f"{waits['a']:8.1f} {waits['b']:8.1f}  {name}")
        return max(waits.values())

    def _await_served(self):
        """Wait for every edit so far, and then for one more of each object."""
        for delay in (0, 3):
            moment = time.monotonic() + delay
            wait_for(
                lambda moment=moment: time.monotonic() > moment and self.edits.has_served_until(moment),
                TIMEOUT_SECONDS,
                "the edits",
            )

    def _move(self):
        self._mover_team = "b" if self._mover_team == "a" else "a"

        def labelled():
            with contextlib.suppress(RuntimeError):  # the webhook has no server just now
                return self.cluster.kubectl(
                    "label", "site", "mover", "-n", OBJECTS, f"team={self._mover_team}", "--overwrite"
                )

        def arrived():
            labels = self.cluster.get("site", "mover", "-n", OBJECTS)["metadata"]["labels"]
            return labels.get(CLAIM, "").startswith(self._mover_team)

        wait_for(labelled, TIMEOUT_SECONDS)
        wait_for(arrived, TIMEOUT_SECONDS, "the object to move")
        self._await_served()

    def _move_behind_webhook(self):
        with self.cluster.webhook("a"):
            for _ in range(2):  # away from the webhook's team, and to it
                self._move()

    def _roll_out(self):
        self.cluster.upgrade_team("a", f"--set-string=podAnnotations.rollout={time.time_ns()}", "--wait")

    def _roll_out_wrong_image(self):
        key = "image.tag" if self.language == "python" else "gateway.image.tag"
        policy = key.replace("tag", "pullPolicy")
        before = self._holders()
        self.cluster.upgrade_team("a", f"--set-string={key}=wrong", f"--set={policy}=Never")
        wait_for(
            lambda: "ErrImageNeverPull" in str(self.cluster.pods("a")), TIMEOUT_SECONDS, "a pod with the wrong image"
        )
        time.sleep(self.calm)  # its sidecar runs, and must take no Lease for this long
        if self._holders() != before:
            self.failures.append("a Lease changed hands in a rollout to a wrong image")
        self.cluster.helm("rollback", "a", "-n", OPERATORS, "--wait")

    def _delete_pod(self):
        self.cluster.kubectl("delete", "pod", self._first_holder(), "-n", OPERATORS)

    def _kill(self):
        before = self._holders()
        with contextlib.suppress(RuntimeError):  # `kubectl exec` fails when the container dies
            self.cluster.kubectl(
                "exec", self._first_holder(), "-n", OPERATORS, "-c", "shardctl", "--", "python", "-c", KILL
            )
        wait_for(
            lambda: self._holders() != before, TIMEOUT_SECONDS, "the Leases of the killed process to be taken over"
        )

    def _holders(self):
        leases = self.cluster.get("leases", "-n", SYSTEM)["items"]
        return [
            each["spec"].get("holderIdentity") or ""
            for each in leases
            if each["metadata"]["name"].startswith("sites.a.")
        ]

    def _first_holder(self):
        return self._holders()[0].partition("_")[0]

    def _layout(self, replicas):
        """The holders of team a's Leases, or None until all its pods are ready and hold equally many."""
        time.sleep(0.5)  # kubectl is too costly to run without a pause
        pods, holders = self.cluster.pods("a"), self._holders()[: 1 if replicas == 1 else 6]
        ready = [
            pod["metadata"]["name"]
            for pod in pods
            if "deletionTimestamp" not in pod["metadata"]
            and any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
        ]
        shares = sorted(ready * (len(holders) // replicas)) == sorted(holder.partition("_")[0] for holder in holders)
        return holders if len(pods) == len(ready) == replicas and shares else None

    def _children(self):
        found = self.cluster.get("configmaps", "-n", OBJECTS)["items"]
        return {each["metadata"]["name"]: each for each in found if each["metadata"]["name"].endswith("-data")}

    def _is_all_served(self):
        children = self._children()
        return all(
            children[f"{each['metadata']['name']}-data"]["data"]["edit"]
            == each["status"]["edit"]
            == each["spec"]["edit"]
            for each in self.cluster.get("sites", "-n", OBJECTS)["items"]
        )
