"""Write data as YAML that Helm and Ansible read back as the same data."""

from dataclasses import dataclass

import yaml


@dataclass(frozen=True)
class Unsafe:
    """Text that Ansible must never evaluate."""

    text: str


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# Parsers disagree on which bare words are text, such as `y` and `1e3`.
_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))
_Dumper.add_representer(Unsafe, lambda dumper, unsafe: dumper.represent_scalar("!unsafe", unsafe.text, '"'))


def to_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**30)
