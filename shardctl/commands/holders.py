"""An instance as a person looks for it: by its pod."""

import msgspec

from shardctl.health.problems import Survey


class Holder(msgspec.Struct):
    identity: str
    pod: str | None  # None if it runs in none, or is of a release that does not say
    namespace: str | None
    logs: str | None  # the kubectl line
    version: str | None  # None if its Lease does not say
    partitions: list[str]

    @classmethod
    def of(cls, survey: Survey, identity: str) -> "Holder":
        held = {partition: lease for partition, lease in survey.leases.items() if lease.holder == identity}
        # A Lease that has been passed on says nothing of its new holder until that one takes it up.
        taken = [lease for lease in held.values() if lease.asked_by != identity]
        pod = next((lease.pod for lease in taken if lease.pod), None)
        version = next((lease.release for lease in taken), None)
        partitions = [str(each) for each in sorted(held, key=lambda each: each.number)]
        if pod is None:
            return cls(identity, None, None, None, version, partitions)
        return cls(identity, pod.name, pod.namespace, pod.logs, version, partitions)

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.pod}" if self.pod else self.identity
