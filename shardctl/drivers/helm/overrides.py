"""Evaluate `overrideValues`: expand environment variables, run Go templates, and parse the result as --set does."""

import base64
import json
import os
import pathlib
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shardctl.drivers.helm.command import Helm
from shardctl.drivers.helm.values import Path, parse_path, unescaped, with_value
from shardctl.drivers.watches import located
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import Json

_REFERENCE = re.compile(r"\$(?:\{([^{}]+)\}|([A-Za-z_]\w*))")
_LIST_ITEM = re.compile(r"((?:\\.|[^\\,])*)[,}]", re.DOTALL)
_SHORTEST_SECRET = 4  # shorter text would match most messages by chance

# The Operator SDK offers sprig's functions. Helm removes the two that read the environment, and its fromJson reads
# only maps. Each substitute takes its argument last, so it works in a pipeline too.
_SUBSTITUTE_FUNCTIONS = {"env": 'include "sdk.env"', "expandenv": 'include "sdk.expandenv"', "fromJson": "mustFromJson"}
_DEFINITIONS = r"""
{{- define "sdk.env" }}{{ get ("ENVIRONMENT" | b64dec | fromJson) . }}{{ end }}
{{- define "sdk.expandenv" }}
  {{- $reference := `\$(\{[^}]+\}|\w+)` }}
  {{- $references := regexFindAll $reference . -1 }}
  {{- range $i, $text := regexSplit $reference . -1 }}
    {{- $text }}
    {{- if lt $i (len $references) }}{{ index $references $i | trimAll "${}" | include "sdk.env" }}{{ end }}
  {{- end }}
{{- end }}
"""
_LITERAL = r"""/\*.*?\*/|"(?:\\.|[^\\"])*"|'(?:\\.|[^\\'])*'|`[^`]*`"""
_ACTION = re.compile(rf"\{{\{{(?>{_LITERAL}|.)*?\}}\}}", re.DOTALL)
_WORD = re.compile(rf"{_LITERAL}|[.$]?\w+", re.DOTALL)
_FILE = "override/templates/_value"


@dataclass(frozen=True)
class Overrides:
    settings: list[tuple[Path, object]]
    fingerprint: list[str]  # goes into the digest that is stored with each revision
    secrets: set[str]  # the values taken from the environment, which may come from Secrets

    def over(self, values: Json) -> Json:
        """As `helm --set` does, an override replaces only what its path names, so the rest of a list stays."""
        for path, value in self.settings:
            values = with_value(values, path, value)
        return values


def check_overrides(given: Mapping[str, object]) -> None:
    """The checks that need neither Helm nor the environment."""
    with located("overrideValues"):
        for key, value in given.items():
            parse_path(key)
            if isinstance(value, dict | list):
                raise BadInput(f"{key} is not one value. Give each its path, as in image.tag: v1.")


def read_overrides(given: Mapping[str, object], helm: Helm) -> Overrides:
    settings, fingerprint, secrets = [], [], set()
    for key, value in given.items():
        if isinstance(value, str):
            with located(f"overrideValues: {key}"):
                value, from_environment = _evaluated(value, helm)
            secrets |= from_environment
        fingerprint.append(_fingerprint(key, value))
        settings.append((parse_path(key), _parsed(value) if isinstance(value, str) else value))
    return Overrides(settings, fingerprint, secrets | set(map(unescaped, secrets)))


def withheld(message: str, secrets: Iterable[str]) -> str:
    forms = {form for secret in secrets for form in (secret, json.dumps(secret)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= _SHORTEST_SECRET:
            message = message.replace(form, "<withheld>")
    return message


def _evaluated(text: str, helm: Helm) -> tuple[str, set[str]]:
    """The final text, and the secrets that went into it."""
    expanded = _REFERENCE.sub(_value_of, text)
    names = {braced or bare for braced, bare in _REFERENCE.findall(text)}
    if "{{" not in text:  # braces that come from a variable's value are not run as a template
        return expanded, _values_of(names)
    secrets = _values_of(names | set(re.findall(r'["`]([^"`]+)["`]', text)))  # as in: env "NAME"
    try:
        rendered = _render_template(helm, expanded)
    except BadInput as error:
        raise BadInput(withheld(str(error), secrets)) from None
    return rendered, secrets | {rendered} if secrets else secrets


def _render_template(helm: Helm, text: str) -> str:
    """Have Helm run a Go template, as the only content of a temporary chart."""
    adapted = _ACTION.sub(
        lambda action: _WORD.sub(lambda word: _SUBSTITUTE_FUNCTIONS.get(word[0], word[0]), action[0]), text
    )
    environment = base64.b64encode(json.dumps(dict(os.environ) if adapted != text else {}).encode()).decode()
    files = {
        "override/Chart.yaml": "{apiVersion: v2, name: override, version: 1.0.0}",
        "override/templates/_definitions": _DEFINITIONS.replace("ENVIRONMENT", environment),
        "override/templates/result.yaml": f'result: "{{{{ include "{_FILE}" nil | b64enc }}}}"',
        _FILE: adapted,
    }
    with tempfile.TemporaryDirectory(prefix="shardctl-template-") as folder:
        for name, content in files.items():
            pathlib.Path(folder, name).parent.mkdir(exist_ok=True)
            pathlib.Path(folder, name).write_bytes(os.fsencode(content))
        try:
            manifest = helm.template(pathlib.Path(folder, "override"), {}, "--enable-dns")
        except ShardctlError as error:
            raise BadInput(f"its Go template fails: {error}. Fix it. Each $NAME is replaced before it runs.") from None
    return base64.b64decode(manifest.rpartition("result: ")[2].strip('"\n')).decode(errors="replace")


def _value_of(reference: re.Match[str]) -> str:
    name = reference[1] or reference[2]
    # An unset ${a.b} is probably a placeholder for the application to expand, so it stays.
    return os.environ.get(name, "" if re.fullmatch(r"\w+", name) else reference[0])


def _values_of(names: set[str]) -> set[str]:
    return {value for name in names if (value := os.environ.get(name))}


def _parsed(text: str) -> str | list[str]:
    if _is_list(text):
        return [unescaped(item) for item in _LIST_ITEM.findall(text[1:])]
    return unescaped(text)


def _is_list(text: str) -> bool:
    return text.startswith("{") and text.endswith("}")


def _fingerprint(key: str, value: object) -> str:
    """A digest of this text is stored. Changing the format would upgrade every release that has overrides."""
    if not isinstance(value, str):
        return f"--set-json={key}={json.dumps(value)}"
    return f"--set-string={key}=" + (value if _is_list(value) else re.sub(r"[\\,{]", r"\\\g<0>", value))
