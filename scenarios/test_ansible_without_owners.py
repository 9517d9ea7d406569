"""With --inject-owner-ref=false, what a playbook creates outlives its object. This takes a real garbage collector."""

import yaml

from shardctl.testing import ControlPlane, wait_for
from tests.drivers.apps import APP, app, becomes, playbook
from tests.forking import ForkingCluster
from tests.kit import CONFIG_MAP, crd, manifest


def test_what_a_run_creates_stays_near_and_far_when_its_object_is_deleted(tmp_path):
    with ControlPlane(audit=False) as plane, ForkingCluster(plane) as cluster:
        group, version = APP[0].split("/")
        cluster.apply(crd(APP[1], group=group))
        plane.start_controller_manager()
        near, far = cluster.namespace(), cluster.namespace()
        made = [manifest(CONFIG_MAP, "made", namespace) for namespace in (near, far)]
        play = playbook(tmp_path, {"kubernetes.core.k8s": {"definition": made}})
        watches = tmp_path / "watches.yaml"
        watches.write_text(yaml.safe_dump([{"group": group, "version": version, "kind": APP[1], "playbook": play}]))
        cluster.start("run", watches, "--operator=apps", "--shard=a", "--all", "--inject-owner-ref=false")
        [web] = cluster.apply(app(near))
        becomes(cluster, web, "Successful")

        sentinel = manifest(CONFIG_MAP, "witness", near)
        owner = {"apiVersion": APP[0], "kind": APP[1], "name": "web", "uid": web["metadata"]["uid"]}
        sentinel["metadata"]["ownerReferences"] = [owner]
        cluster.apply(sentinel)
        cluster.delete(web)
        wait_for(lambda: not cluster.fresh(web) and not cluster.fresh(sentinel))
        for each in made:
            assert not cluster.fresh(each)["metadata"].keys() & {"ownerReferences", "labels"}
