import json

import pytest

from shardctl.drivers.ansible.events import Task, failure_of, output_of
from shardctl.drivers.program import ProgramResult

FORBIDDEN = 'pods "db" is forbidden'
STATUS = json.dumps({"kind": "Status", "message": FORBIDDEN})


def redact(text):
    return text.replace('hun"ter2', "<withheld>")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (STATUS + "\n", 'pods "db" is forbidden'),
        (repr(STATUS.encode()), 'pods "db" is forbidden'),
        ("None", "Handshake status 403 Forbidden"),
    ],
)
def test_a_refused_exec_fails_with_the_reason_for_the_refusal(body, cause):
    output = f"Failed: (0)\nReason: Handshake status 403 Forbidden -+-+- {{'date': 'today'}} -+-+- {body}\n"
    failure = failure_of([Task("Dump", "failed", "k8s_exec", {"msg": output})], ProgramResult(2, b"", ""), redact)
    assert failure == f'The task "Dump" failed: Failed: {cause}'


HEADERS = "\nReason: Forbidden\nHTTP response headers: {'Date': 'today'}"


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            f"Exception '403{HEADERS}\nHTTP response body: {STATUS.encode()}\nOriginal traceback: \n x' raised",
            FORBIDDEN,
        ),
        (f"Failed: (403){HEADERS}\nHTTP response body: {STATUS}\n\n", f"Failed: {FORBIDDEN}"),
        (f"Exception '403{HEADERS}\nHTTP response body: <html>\n<body>", "403 Forbidden"),
        (f"Failed to create object: {STATUS.encode()}", f"Failed to create object: {FORBIDDEN}"),
        (f"Failed to create object: {STATUS}\n", f"Failed to create object: {FORBIDDEN}"),
        ('It answers {"message": "no", "code": 7}', 'It answers {"message": "no", "code": 7}'),
    ],
)
def test_a_refused_request_fails_with_the_servers_message(output, cause):
    failure = failure_of([Task("Read", "failed", "k8s_info", {"msg": output})], ProgramResult(2, b"", ""), redact)
    assert failure == f'The task "Read" failed: {cause}'


def test_an_exec_that_gets_no_response_fails_with_its_reason():
    task = Task("Dump", "failed", "k8s_exec", {"msg": "Failed: (0)\nReason: Invalid WebSocket Header\n"})
    assert failure_of([task], ProgramResult(2, b"", ""), redact).endswith("failed: Failed: Invalid WebSocket Header")


def test_a_tasks_output_has_no_secret_and_no_arguments():
    item = {"invocation": {"password": "x"}, "diff": {"data": "x"}, "result": {"kind": "Secret", "data": {"a": "x"}}}
    shown = json.loads(output_of(Task("Store", "ok", "k8s", {"results": [item], "msg": 'is hun"ter2'}), redact))
    assert shown == {"results": [{"result": "<a Secret>"}], "msg": "is <withheld>"}


def test_a_failed_tasks_output_does_not_quote_its_source():
    result = {"msg": "Bad YAML\n  password: never-stored", "exception": "password: never-stored", "rc": 1}
    assert json.loads(output_of(Task("Store", "ignored", "k8s", result), redact)) == {"msg": "Bad YAML", "rc": 1}
