from shardctl.drivers.program import run_program


async def test_a_run_cannot_bypass_the_proxy_and_its_impersonation_is_not_dropped(tmp_path, monkeypatch):
    for name in ("K8S_AUTH_HOST", "HELM_KUBETOKEN", "K8S_AUTH_IMPERSONATE_USER", "HELM_KUBEASUSER"):
        monkeypatch.setenv(name, "given")
    ended = await run_program(["env"], tmp_path / "kubeconfig")
    given = {line.partition("=")[0] for line in ended.stdout.decode().splitlines() if line.endswith("=given")}
    assert given == {"K8S_AUTH_IMPERSONATE_USER", "HELM_KUBEASUSER"}
