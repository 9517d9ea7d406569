"""A Jinja extension that makes a template with no output give empty text, as it does up to ansible-core 2.18.

Later versions give None, which fails in a role's `lookup('template', 'optional.j2') | indent`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import Environment
from jinja2.ext import Extension


class EmptyText(Extension):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        join: Any = environment.concat

        def concat(parts: Iterable[Any]) -> Any:
            rendered = False

            def tracked() -> Iterator[Any]:  # stays lazy, because Ansible's concat catches the errors of rendering
                nonlocal rendered
                for part in parts:
                    rendered = True
                    yield part

            whole = join(tracked())
            return "" if whole is None and not rendered else whole

        vars(environment).update(concat=concat)
