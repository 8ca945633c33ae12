"""What is not a checkpoint gets a message that says what it is."""

import errno
import json
from unittest import mock

import pytest
import safetensors
from gpuiofs.safetensors import FormatError, _header, load_numpy
from harness.library import fails

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def tensor(start=0, end=8, **fields):
    return {"dtype": "F32", "shape": [2], "data_offsets": [start, end], **fields}


def assert_refused(path, cause):
    with pytest.raises(FormatError, match=cause) as caught:
        load_numpy(path)
    assert caught.value.filename == str(path)


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"a": tensor()}, 7, "truncated: it has"),
        ({"a": tensor()}, 9, "inconsistent: 1 bytes follow"),
        ({"a": tensor(), "b": tensor(4, 12)}, 12, "inconsistent: tensor 'b' overlaps"),
        ({"a": tensor(4, 12)}, 12, "inconsistent: tensor 'a' comes after a gap"),
        ({"a": tensor(8, 0)}, 8, "inconsistent.*does not match"),
        ({"a": tensor(shape=[3])}, 8, "inconsistent.*does not match its 8 bytes"),
        ({"a": tensor(shape=[1 << 62, 1 << 62])}, 8, "does not match"),
        ({"a": tensor(shape=[-1, -2])}, 8, "invalid shape"),
        ({"a": tensor(shape=[True, 2])}, 8, "invalid shape"),
        ({"a": tensor(shape=[2.0])}, 8, "invalid shape"),
        ({"a": tensor(dtype="F33")}, 8, "unknown dtype 'F33'"),
        ({"a": tensor(dtype=[])}, 8, "unknown dtype"),
        ({"a": tensor(data_offsets=[0])}, 8, "invalid data_offsets"),
        ({"a": 1}, 0, "not described by a JSON object"),
        ({"__metadata__": {"step": 1}}, 0, "__metadata__ is not all strings"),
        ([], 0, "not a JSON object"),
        (b'{"a":', 0, "not valid JSON"),
        (b"", 0, "not valid JSON"),
        (b'{"\xff":1}', 0, "not valid UTF-8"),
        pytest.param(b"[" * 100_000, 0, "not valid JSON", id="deep"),
    ],
)
def test_a_header_that_the_library_refuses(forge, header, size, cause):
    path = forge(header, bytes(size))
    assert_refused(path, cause)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.safe_open(path, "np")


def test_a_name_with_two_meanings(forge):
    text = f'{{"a":{json.dumps(tensor())},"a":{json.dumps(tensor(dtype="I32"))}}}'
    assert_refused(forge(text.encode(), bytes(8)), "'a' twice")


def test_a_file_cut_anywhere_is_truncated(forge):
    path = forge({"a": tensor()}, bytes(8))
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert_refused(path, "truncated")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04\0\0\x08\x08" + bytes(99), "torch.save"),
        (b"GGUF\x03\0\0\0" + bytes(99), "GGUF"),
        ((100_000_001).to_bytes(8, "little") + b"{}", "oversized"),
        (b"\xff" * 99, "oversized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file(scratch, content, cause):
    (scratch / "model.safetensors").write_bytes(content)
    assert_refused(scratch / "model.safetensors", cause)


def test_a_bad_index_or_directory(forge, scratch):
    with fails(errno.ENOENT, "has no .safetensors file"):
        load_numpy(scratch)
    forge({"a": tensor()}, bytes(8), "shard")
    index = scratch / "x.safetensors.index.json"
    for content, cause in [
        (LFS_POINTER, "Git LFS pointer"),
        (b'{"weight_map": {"a": "sha', "index is not valid JSON"),
        (b'{"architectures": []}', "no weight_map"),
        (b'{"weight_map": {}}', "names 0 shards"),
        (b'{"weight_map": {"a": ["shard"]}}', "not in a file"),
        (b'{"weight_map": {"a": ""}}', "not the name of a file"),
        (rb'{"weight_map": {"a": "\u0000"}}', "not the name of a file"),
        (rb'{"weight_map": {"a": "\ud800"}}', "not the name of a file"),
        (b'{"weight_map": {"a": "../shard"}}', "outside its directory"),
        (b'{"weight_map": {"a": "shard", "b": "shard"}}', "inconsistent: this shard lacks 'b'"),
    ]:
        index.write_bytes(content)
        with fails(errno.EINVAL, cause):
            load_numpy(scratch)
    (scratch / "y.safetensors.index.json").touch()
    with fails(errno.EINVAL, "several indexes"):
        load_numpy(scratch)


LONG = "x" * 100_000
BUSHY = [[[[LONG[:200]] * 7] * 7] * 7] * 7


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": tensor(shape=[1 << 62] * 200_000)}, "200000 dimensions, and the limit is 64"),
        ({"a": tensor(shape=[1 << 62] * 64)}, "does not match"),
        ({"a": tensor(shape=[-1] * 200_000)}, "invalid shape"),
        ({"a": tensor(0, 0, shape=[0, 1 << 62, 1 << 62])}, "strides overflow"),
        ({"a": tensor(data_offsets=[0] * 200_000)}, "invalid data_offsets"),
        ({"a": tensor(dtype=LONG)}, "unknown dtype"),
        ({LONG: tensor(dtype=BUSHY)}, "unknown dtype"),
        ({LONG: tensor(4, 12)}, "after a gap"),
        ({LONG: tensor(0, 6, dtype="F6_E2M3", shape=[8]), "b": tensor(6, 8, dtype="U8")}, "F6"),
        (b'{"%s": 1, "%s": 2}' % (LONG.encode(), LONG.encode()), "twice"),
        (b'{"a": {"dtype": "U8", "shape": [%s]}}' % (b"9" * 1_000_000), "invalid shape"),
        (b'{"a": {"dtype": %s}}' % (b"[" * 500 + b"]" * 500), "unknown dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_huge_value_in_a_header_makes_a_short_message(forge, header, cause):
    with pytest.raises(OSError, match=cause) as caught:
        load_numpy(forge(header, bytes(8)))
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({LONG: BUSHY}, "not in a file"),
        ({"a": LONG}, "not the name of a file"),
        ({"a": LONG[:300]}, "too long for the name"),
        ({f"{i}{LONG}": "shard" for i in range(9)}, "lacks.*and 4 more"),
        ({f"{i}": f"{i}" for i in range(2000)}, "lacks.*and 1995 more"),
        ({f"{i}": f"{i}" for i in range(100_001)}, "names 100001 shards.*1 to 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_huge_index_makes_a_short_message(forge, scratch, weights, cause):
    forge({"a": tensor()}, bytes(8), "shard")
    (scratch / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weights}))
    with pytest.raises(OSError, match=cause) as caught:
        load_numpy(scratch)
    assert len(str(caught.value)) < 1000


def test_an_index_past_the_limit_is_not_read(scratch):
    with open(scratch / "index.json", "wb") as file:
        file.truncate(1 << 40)
    assert_refused(scratch / "index.json", "oversized.*limit is 100000000")


def test_a_shard_is_parsed_once_however_the_index_spells_it(forge, scratch, monkeypatch):
    forge({f"{i}": tensor(8 * i, 8 * i + 8) for i in range(50)}, bytes(400), "shard")
    weights = {f"{i}": "./" * i + "shard" for i in range(50)}
    (scratch / "index.json").write_text(json.dumps({"weight_map": weights}))
    monkeypatch.setattr(_header, "parse", parse := mock.Mock(wraps=_header.parse))
    assert load_numpy(scratch / "index.json").keys() == weights.keys()
    assert parse.call_count == 1


def test_a_type_that_numpy_lacks_can_be_left_out(forge):
    path = forge({"a": tensor(), "b": tensor(8, 11, dtype="F6_E2M3", shape=[4])}, bytes(11))
    with fails(errno.EOPNOTSUPP, "'b'", "F6_E2M3"):
        load_numpy(path)
    assert load_numpy(path, names=["a"])["a"].tolist() == [0, 0]
