"""Charts for the Helm driver's tests, and a function that lists a release's revisions."""

import pytest

from tests.kit import SECRET

DEPLOYMENT = ("apps/v1", "Deployment")
SERVICE = ("v1", "Service")
JOB = ("batch/v1", "Job")
both_helms = pytest.mark.parametrize("helm", ["helm3", "helm4"], indirect=True)


def revisions(cluster, ns):
    labels = (each["metadata"]["labels"] for each in cluster.list(*SECRET, ns, "owner=helm"))
    return {int(each["version"]): each["status"] for each in labels}


def write_chart(folder, template, files=None):
    """A chart with one template, and any other files by their paths."""
    about = f"{{apiVersion: v2, name: {folder.name}, version: 1.0.0}}"
    for name, text in {"Chart.yaml": about, "templates/all.yaml": template, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)
