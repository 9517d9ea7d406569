"""Watch the claims on Sites in the order in which etcd stored them."""

from shardctl.testing import binary, wait_for
from tests.kit import site

_TEMPLATE = r"{.metadata.name}={.metadata.labels.sites\.shardctl\.io/owner}{'\n'}"


class ClaimHistory:
    def __init__(self, cluster, ns):
        cache = f"--cache-dir={cluster.control_plane.folder / 'kubectl'}"
        command = [binary("kubectl"), cache, "get", "sites", "-n", ns, "--watch", f"--output=jsonpath={_TEMPLATE}"]
        self._process = cluster.spawn(command)
        [marker] = cluster.apply(site("history-begins", ns))
        self._process.wait_for_line("history-begins=")
        cluster.delete(marker)

    def wait(self, **claims):
        wait_for(lambda: claims.items() <= self._states()[-1].items(), what=f"the claims {claims}")

    def were_ever_apart(self, *names):
        """Whether two of the objects had different claims at one moment."""
        return any(len({state.get(name) for name in names} - {None, ""}) > 1 for state in self._states())

    def _states(self):
        states = [{}]
        for name, _, claim in (line.partition("=") for line in self._process.output.split("\n")[:-1]):
            states.append(states[-1] | {name: claim})
        return states
