"""Write YAML in which kubectl and Helm read every string as a string."""

import re

import yaml

from shardctl.model.objects import Json

# They read y, n and 1e3 as booleans and numbers. PyYAML does not, and so would leave them unquoted.
_PLAIN_WORD = re.compile(r"[A-Za-z][-\w./]+")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN_WORD.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=1000).rstrip()
