import pytest
from yarl import URL

from shardctl.kube.credentials import proxy_for

PROXY = URL("http://proxy.invalid:3128")


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "", False),
        ("10.96.0.1", "example.com, 10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.96.0.1", True),
        ("110.96.0.1", "10.96.0.1", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "10.96.0.0/12,fd00::2", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("api.example.com", "*", True),
        ("api.example.com", "Example.com", True),
        ("api.example.com", "*.example.com", True),
        ("api.example.com", ".example.com", True),
        ("example.com", ".example.com,*.example.com", False),
        ("badexample.com", "example.com", False),
        ("api.example.com:6443", "example.com:6443", True),
        ("api.example.com", "example.com:6443,,:443", False),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, direct):
    environment = {"HTTPS_PROXY": str(PROXY), "NO_PROXY": no_proxy}
    assert proxy_for(URL(f"https://{server}"), "", environment) == (None if direct else PROXY)


@pytest.mark.parametrize(
    ("named", "environment", "chosen"),
    [
        ("", {}, None),
        ("", {"HTTP_PROXY": str(PROXY)}, None),
        ("", {"https_proxy": " proxy.invalid:3128 "}, PROXY),
        ("", {"HTTPS_PROXY": str(PROXY), "https_proxy": "other.invalid"}, PROXY),
        ("", {"HTTPS_PROXY": "socks5://proxy.invalid"}, URL("socks5://proxy.invalid")),
        ("", {"HTTPS_PROXY": str(PROXY), "no_proxy": "invalid"}, None),
        (str(PROXY), {"HTTPS_PROXY": "other.invalid", "NO_PROXY": "*"}, PROXY),
    ],
)
def test_which_proxy_is_chosen(named, environment, chosen):
    assert proxy_for(URL("https://cluster.invalid"), named, environment) == chosen
