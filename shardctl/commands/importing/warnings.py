"""Warnings of what the manifests cannot settle. Each names the value to set."""

from shardctl.commands.importing.choices import Operator
from shardctl.commands.importing.election import Election
from shardctl.commands.importing.pod import references
from shardctl.commands.importing.settings import settings_of
from shardctl.commands.importing.vendor import Vendor
from shardctl.model.objects import Json


def origin_warnings(operator: Operator, *, has_image: bool, namespace_given: bool, from_bundle: bool) -> list[str]:
    warnings = []
    if not has_image:
        warnings.append(
            "No image of shardctl is published, and --image is not given. Set image.repository and image.tag in "
            "platform.yaml and operator.yaml."
        )
    if operator.workload.metadata.name.startswith("release-name-") or (
        operator.namespace == "default" and not namespace_given
    ):
        warnings.append(
            f"The commands expect {operator.workload} in the namespace {operator.namespace}. If it is installed "
            "otherwise, render the manifests with the installed release's name and namespace, and import again."
        )
    if from_bundle:
        warnings.append(
            "An upgrade by OLM would start the vendor's operator again. Set installPlanApproval: Manual in its "
            "Subscription. If its OperatorGroup has target namespaces, set shard.namespaces to those in rest.yaml, "
            "in place of shard.allNamespaces."
        )
    return warnings


def election_warnings(election: Election, home: str, *, has_webhooks: bool) -> list[str]:
    if election.elects and not election.leases:
        return [
            "The vendor's role does not name the leader-election Lease. Set gateway.leaderLeases in operator.yaml, or "
            "give --leader-lease. Without it the operator waits for the vendor's Lease, or leads in the wrong release. "
            f"`kubectl get leases -n {home}` usually shows it."
            + (
                " If there is none, turn the operator's controllers off in gateway.args in webhook.yaml."
                if has_webhooks
                else ""
            )
        ]
    if not election.elects and has_webhooks:
        return [
            "The operator has no leader election, so its controllers must be turned off in the webhook release. Set "
            "the operator's flag for that in gateway.args in webhook.yaml. The gateway persists nothing that they "
            "write, but it cannot hold back what they do outside the cluster."
        ]
    return []


def local_object_warnings(vendor: Vendor, team: Json, shared: Json, home: str) -> list[str]:
    """Warnings of what the vendor's pod has in its namespace or through its name, and a team's pod would lack."""
    warnings = []
    copied, used = [each["name"] for each in team["configMaps"]], references(team, "configMap")
    for name in used:
        if name in copied:
            warnings.append(
                f"The pod uses the ConfigMap {name}. Teams get the copy in gateway.configMaps in operator.yaml, so "
                f"make any change to the one in {home} there too."
            )
        elif name != "kube-root-ca.crt":
            warnings.append(
                f"The pod uses the ConfigMap {name}, which is not in the input. Add its name and data to "
                "gateway.configMaps in operator.yaml, or import again with it."
            )
    secrets = references(team, "secret")
    for name in [*secrets, *(each["name"] for each in shared.get("imagePullSecrets", ()))]:
        if name not in team.get("placeholderCertificates", ()):
            warnings.append(
                f"The pod uses the Secret {name}, whose data is not copied. Create a Secret of that name in the "
                "namespace of each team's release, or remove the reference from operator.yaml."
            )
    in_input = {*vendor.secrets, *(name for _, name in vendor.config_maps)} - {*used, *secrets, "kube-root-ca.crt"}
    warnings += [
        f"{each.name} seems to name the ConfigMap or Secret {each.value}. If the operator reads that from its own "
        "namespace, create one in the namespace of each team's release."
        for each in settings_of(team)
        if each.value in in_input
    ]
    if "serviceAccount" in shared:
        warnings.append(
            "Each release has its own ServiceAccount, which is named after it. If serviceAccount.annotations in "
            "operator.yaml name a cloud identity, let that identity trust those ServiceAccounts."
        )
    return warnings
