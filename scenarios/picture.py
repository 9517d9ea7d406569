"""Run the demo, and draw what it prints as docs/demo.svg."""

import io
import itertools
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

PICTURE = Path(__file__).parents[1] / "docs/demo.svg"

# rich's own template loads a font from a CDN.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
    font-family: Menlo, Consolas, "DejaVu Sans Mono", monospace;
    font-size: {char_height}px;
    line-height: {line_height}px;
}}
.{unique_id}-title {{ font-size: 18px; font-weight: bold; font-family: Arial, "DejaVu Sans", sans-serif; }}
{styles}
</style>
<defs>
<clipPath id="{unique_id}-clip-terminal"><rect width="{terminal_width}" height="{terminal_height}"/></clipPath>
{lines}
</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" clip-path="url(#{unique_id}-clip-terminal)">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def draw(output: str) -> str:
    """Draw steps 1 to 5 as an SVG. The output before and after them can name this machine's folders and host name."""
    lines = Text.from_ansi(output).split("\n")
    started = itertools.dropwhile(lambda line: not line.plain.startswith("1. "), lines)
    shown = Text("\n").join(itertools.takewhile(lambda line: not line.plain.startswith("6. "), started))
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(shown)
    return console.export_svg(title="shardctl demo", theme=MONOKAI, code_format=_TEMPLATE, unique_id="demo")


def main() -> None:
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    env |= {"TTY_COMPATIBLE": "1", "TERM": "xterm-256color"}
    command = [sys.executable, "-m", "shardctl", "demo"]
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    PICTURE.write_text(draw(output))
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
