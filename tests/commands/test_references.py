import pytest

from shardctl.commands.references import references_in
from shardctl.model.objects import GroupKind, Kind, StoredObject
from tests import kit

PRIMARY = [GroupKind("db.io", "PostgresCluster"), GroupKind("certs.io", "Issuer")]
OTHERS = {"Secret", "ConfigMap", "ClusterIssuer"}


@pytest.mark.parametrize(
    ("spec", "found"),
    [
        ({"issuerRef": {"name": "x"}}, "spec.issuerRef Issuer shop/x"),
        ({"issuerRef": {"name": "x", "namespace": "far"}}, "spec.issuerRef Issuer far/x"),
        ({"issuerRef": "far/x"}, "spec.issuerRef Issuer far/x"),
        ({"a": [{"backupIssuerRefs": [{"name": "x"}]}]}, "spec.a[0].backupIssuerRefs[0] Issuer shop/x"),
        ({"clusterReference": {"name": "x"}}, "spec.clusterReference PostgresCluster shop/x"),
        ({"targetRef": {"name": "x", "kind": "Issuer", "apiVersion": "certs.io/v1"}}, "spec.targetRef Issuer shop/x"),
        ({"sourceRef": {"name": "x"}}, "spec.sourceRef PostgresCluster,Issuer shop/x"),
        ({"issuerRef": {"name": "x", "kind": "ClusterIssuer"}}, ""),
        ({"issuerRef": {"name": "x", "group": "other.io"}}, ""),
        ({"clusterIssuerRef": {"name": "x"}}, ""),
        ({"passwordSecretRef": {"name": "x"}, "configMapKeyRef": {"name": "x"}}, ""),
        ({"gitRef": "x", "href": {"name": "x"}, "issuer": {"name": "x"}}, ""),
        ({"issuerRef": {"name": 1}, "aRef": None, "bRef": [[], 2], "cRef": {"name": "x", "namespace": [1]}}, ""),
        ("issuerRef", ""),
    ],
)
def test_which_fields_refer_to_a_primary_object(spec, found):
    obj = StoredObject.of(Kind(*kit.SITE, "sites"), kit.site("web", "shop", spec))
    written = [
        f"{each.field} {','.join(kind.kind for kind in each.kinds)} {each.namespace}/{each.name}"
        for each in references_in(obj, PRIMARY, OTHERS)
    ]
    assert written == ([found] if found else [])
