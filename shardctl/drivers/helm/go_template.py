"""Have Helm run one Go template, as the only thing in a chart of its own."""

import base64
import json
import os
import re
import tempfile
from pathlib import Path

from shardctl.drivers.helm.command import Helm
from shardctl.model.errors import BadInput, ShardctlError

# The Operator SDK offers sprig's functions. Helm takes out the two that read the environment, and has a fromJson that
# reads only maps. Each stand-in takes its argument last, so it works in a pipeline too.
_STAND_INS = {"env": 'include "sdk.env"', "expandenv": 'include "sdk.expandenv"', "fromJson": "mustFromJson"}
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


def render_template(helm: Helm, text: str) -> str:
    adapted = _ACTION.sub(lambda action: _WORD.sub(lambda word: _STAND_INS.get(word[0], word[0]), action[0]), text)
    environment = base64.b64encode(json.dumps(dict(os.environ) if adapted != text else {}).encode()).decode()
    files = {
        "override/Chart.yaml": "{apiVersion: v2, name: override, version: 1.0.0}",
        "override/templates/_definitions": _DEFINITIONS.replace("ENVIRONMENT", environment),
        "override/templates/result.yaml": f'result: "{{{{ include "{_FILE}" nil | b64enc }}}}"',
        _FILE: adapted,
    }
    with tempfile.TemporaryDirectory(prefix="shardctl-template-") as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(os.fsencode(content))
        try:
            manifest = helm.template(Path(folder, "override"), {}, "--enable-dns")
        except ShardctlError as error:
            raise BadInput(f"its Go template fails: {error}. Mend it. Each $NAME is replaced before it runs.") from None
    return base64.b64decode(manifest.rpartition("result: ")[2].strip('"\n')).decode(errors="replace")
