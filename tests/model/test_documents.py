import pytest

from shardctl.model.documents import MAX_BYTES, MAX_DEPTH, check_limits, load_documents
from shardctl.model.errors import BadInput

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("data", "documents"),
    [
        (b"", []),
        (b"a: 1\r\n---\r\n---\r\nb: x\r\n", [{"a": 1}, None, {"b": "x"}]),
        ("a: é".encode("utf-8-sig"), [{"a": "é"}]),
        (rb'{"a": "\ud83d\ude00 \\ud83d"}', [{"a": "😀 \\ud83d"}]),
        (b'{\n\t"a": [1, "x\\/y"]\n}', [{"a": [1, "x/y"]}]),
        (b"a: 2024-13-01\nb: =", [{"a": "2024-13-01", "b": "="}]),
        (b"a: &a {x: 1}\nb: {<<: *a, x: 2}", [{"a": {"x": 1}, "b": {"x": 2}}]),
        (b"a: a\nb: [a, a, a]", [{"a": "a", "b": ["a", "a", "a"]}]),
    ],
)
def test_a_file_is_read_into_its_documents(data, documents):
    assert load_documents(data, "f.yaml") == documents


REFUSED = {
    "syntax": ("a: 1\n---\nb: [\nc: }", "f.yaml, document 2, line 4: not valid YAML"),
    "missing separator": ("kind: A\nkind: B", "document 1, line 2: the key 'kind' appears twice"),
    "large": ("#" * (MAX_BYTES + 1), "larger than 8 MiB"),
    "aliases": (BOMB, "aliases expand past 8 MiB"),
    "merges": (MERGE_BOMB, "aliases expand past 8 MiB"),
    "cycle": ("&a [*a]", "no finished anchor"),
    "deep": ("- " * 50_000, f"more than {MAX_DEPTH} levels"),
    "deep by aliases": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900)),
        f"more than {MAX_DEPTH} levels",
    ),
    "large by aliases": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 9}]", "aliases expand past 8 MiB"),
    "many values": (f"a: &a [{'1,' * 999}]\nb: [{'*a,' * 498}{'1,' * 2000}]", "it has more than 500,000 values"),
    "many in all": (f"---\na: &a [{'1,' * 999}]\nb: [{'*a,' * 400}]\n" * 3, "document 3.*1,000,000 values"),
    "long number": ("a: 1" + ":1" * 10**6, "more than 1,000 digits"),
    "tab": ("é: 1\nb:\n\tc: 1", "spaces and not tabs"),
    "code": ("---\n---\n!!python/object/apply:print [x]", "document 2, line 3: this is not plain data"),
    "template": ("a: {{ .Values.a }}", "render any template"),
    "binary": ("a: \x00", "f.yaml is not text"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(case):
    text, message = REFUSED[case]
    with pytest.raises(BadInput, match=message):
        load_documents(text.encode(), "f.yaml")


@pytest.mark.parametrize("read", [load_documents, check_limits])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "latin-1"])
@pytest.mark.parametrize("text", ["a: é", "a: \x00"])
def test_any_encoding_but_utf_8_is_refused(read, encoding, text):
    with pytest.raises(BadInput, match=r"f\.yaml is not text in UTF-8.* Save it as UTF-8"):
        read(text.encode(encoding), "f.yaml")


@pytest.mark.parametrize("value", ["!hunter2", "*hunter2", "!!int hunter2", "!!bool hunter2", '"hunter2', "@hunter2"])
def test_an_error_quotes_no_value(value):
    with pytest.raises(BadInput) as refusal:
        load_documents(f"password: {value}".encode(), "f.yaml")
    assert "hunter2" not in str(refusal.value)
