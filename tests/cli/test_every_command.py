"""What holds for every command."""

import json
import re
import subprocess
import sys

import click
import pytest

from shardctl.cli import main
from tests import kit

COMMANDS = main.list_commands(click.Context(main))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_has_an_example_and_json_output(offline, name):
    shown = offline(name, "--help").stdout
    assert re.search(rf"Example:\n.*shardctl {name}", shown) and re.search(r"-o, .*json", shown)


@pytest.mark.parametrize("arguments", [["--help"], ["check", "-f", "-"]], ids=["help", "check"])
def test_help_and_offline_commands_load_no_client(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "shardctl", *arguments]
    done = subprocess.run(command, input=json.dumps(kit.shard("a")), capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "click" in loaded and not loaded & {"aiohttp", "kubernetes"}


@pytest.mark.parametrize("value", ["nan", "-NaN", "inf", "1e999", "-9999999999", "9" * 5000], ids=lambda text: text[:9])
def test_no_numeric_flag_takes_what_is_no_number_or_out_of_range(offline, value):
    flags = [
        (name, option.opts[-1])
        for name in COMMANDS
        for option in main.get_command(None, name).params
        if option.name == "timeout" or isinstance(option.type, type(click.INT) | type(click.FLOAT))
    ]
    assert {("run", "--drain-timeout"), ("gateway", "--drain-timeout"), ("move", "--at-once")} < set(flags)
    for name, flag in flags:
        assert f"Invalid value for '{flag}'" in offline(name, f"{flag}={value}", status=2).stderr


def test_version_and_a_misspelt_command(offline):
    assert re.fullmatch(r"shardctl \d\S+\n", offline("--version").stdout)
    assert "Did you mean status?" in offline("stauts", status=2).stderr


def test_no_kubeconfig_is_one_error(offline):
    assert "There is no kubeconfig" in offline("status", status=1).stderr


def test_the_shell_completes_commands_and_shard_names(cli, cluster, offline):
    def complete(commands, line):
        env = {"_SHARDCTL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return re.findall(r"plain,(.+)", commands(env=env).stdout)

    cluster.apply(kit.shard("team-a"), kit.shard("rest"))
    assert complete(offline, "shardctl ex") == ["explain"]
    assert complete(cli, "shardctl move site/web --to te") == ["team-a"]
    assert complete(offline, "shardctl remove te") == []
