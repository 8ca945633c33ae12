"""gpuiofs.open() and read_files() with host memory."""

import array
import ctypes
import errno
import gc
import mmap
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gpuiofs
import numpy
import pytest
from harness.forked import Forked
from harness.library import fails, random_bytes
from harness.mount import BUILD, wait_until

DATA = random_bytes(300_000, 1)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


WRAPPERS = {
    "numpy": lambda raw: raw.view("f4").reshape(10, -1),
    "datetime": lambda raw: raw.view("M8[s]"),
    "memoryview": memoryview,
    "ctypes": lambda raw: (ctypes.c_int32 * (raw.size // 4)).from_buffer(raw),
    "dlpack": lambda raw: OnlyDlpack(raw.view("i2").reshape(-1, 5)),
    "old-dlpack": lambda raw: OldDlpack(raw.view("i2")),
}


@pytest.fixture
def path(scratch):
    (scratch / "data").write_bytes(DATA)
    return scratch / "data"


@pytest.mark.parametrize("direct", [False, True])
def test_every_kind_of_buffer_is_read_and_written_exactly(directory, direct):
    (directory / "data").write_bytes(DATA)
    for kind, wrap in WRAPPERS.items():
        memory = numpy.full(200_128, 0xA5, "u1")
        buffer = wrap(memory[64:-64])
        with gpuiofs.open(directory / "data", direct=direct) as file:
            assert file.readinto(buffer, 77) == 200_000, kind
        assert memory.tobytes() == b"\xa5" * 64 + DATA[77:200_077] + b"\xa5" * 64, kind
        with gpuiofs.open(directory / kind, "xb", direct=direct) as file:
            assert file.write(buffer, 3) == 200_000
        assert (directory / kind).read_bytes() == bytes(3) + DATA[77:200_077], kind


def test_standard_buffers_scalars_and_empty_arrays(path):
    buffers = [bytearray(5), array.array("d", [0, 0]), mmap.mmap(-1, 9), numpy.zeros((), "i8")]
    buffers += [numpy.zeros((3, 0)), bytearray()]
    with gpuiofs.open(path) as file:
        assert file.readv((buffer, 1) for buffer in buffers) == [5, 16, 9, 8, 0, 0]
    assert [memoryview(b).tobytes() for b in buffers] == [
        DATA[1 : 1 + n] for n in (5, 16, 9, 8, 0, 0)
    ]
    buffers[0].append(0)  # which fails if it is still exported


def test_without_an_offset_the_position_advances(scratch):
    with gpuiofs.open(scratch / "new", "w+") as file:
        assert (file.write(b"abc"), file.write(b"def"), file.write(b"X", 0)) == (3, 3, 1)
        assert (file.tell(), file.size, file.seek(-4, os.SEEK_END)) == (6, 6, 2)
        assert (file.read(1), file.seek(1, os.SEEK_CUR), file.read(), file.read()) == (
            (b"c", 4, b"ef", b"")
        )
        file.truncate(2)
        file.sync()
        assert file.read(1 << 60, 0) == b"Xb"


def test_pickles_follow_one_another(directory):
    values = [{"data": DATA}, "a line of text " * 100, None]
    with gpuiofs.open(directory / "new", "w+") as file:
        for protocol, value in zip((5, 0, 2), values, strict=True):
            pickle.dump(value, file, protocol)
            file.flush()
        file.write(b"abc\ndef")
        file.seek(0)
        assert [pickle.load(file) for _ in values] == values
        lines = [file.readline(size) for size in (2, 0, 9, -1, -1)]
        assert lines == [b"ab", b"", b"c\n", b"def", b""]


def test_batches_are_short_only_at_the_end_of_the_file(directory):
    with gpuiofs.open(directory / "new", "w+") as file:
        assert file.writev([(DATA[1000:], 1000), (DATA[:1000], 0)]) == [len(DATA) - 1000, 1000]
        rows = numpy.zeros((3, 100), "u1")
        assert file.readv(zip(rows, [5, len(DATA) - 10, 1 << 40], strict=True)) == [100, 10, 0]
    assert rows.tobytes() == DATA[5:105] + DATA[-10:] + bytes(190)


def test_unsuitable_destinations_are_refused_before_anything_is_read(path):
    grid, frozen = numpy.zeros((4, 4), "u1"), numpy.frombuffer(bytes(8), "u1")
    refused = {
        "contiguous": [
            grid.T,
            grid[:, :2],
            grid[::-1],
            memoryview(grid[0])[::2],
            OnlyDlpack(grid.T),
        ],
        "read-only": [bytes(8), frozen, OnlyDlpack(frozen), OldDlpack(frozen)],
        "Python objects": [numpy.array([None]), memoryview(numpy.array([None]))],
    }
    good = bytearray(4)
    with gpuiofs.open(path) as file:
        for cause, buffers in refused.items():
            for buffer in buffers:
                with pytest.raises(gpuiofs.BadBufferError, match=f"{cause}|readonly"):
                    file.readv([(good, 0), (buffer, 0)])
        with pytest.raises(TypeError, match="a list is not a buffer"):
            file.readinto([1, 2])
    assert not any(good) and not grid.any() and not frozen.any()


def test_errors_name_the_cause_and_the_file(path, scratch):
    with pytest.raises(FileNotFoundError):
        gpuiofs.open(scratch / "absent")
    with pytest.raises(IsADirectoryError):
        gpuiofs.open(scratch)
    with pytest.raises(ValueError, match="mode 'a'"):
        gpuiofs.open(path, "a")
    os.mkfifo(scratch / "fifo")
    with fails(errno.EINVAL, "not a regular file"):
        gpuiofs.open(scratch / "fifo")
    with fails(errno.EOPNOTSUPP, "not on a gpuiofs mount"):
        gpuiofs.open(path, require_daemon=True)
    with gpuiofs.open(path) as file:
        with fails(errno.EBADF, "not open for writing") as caught:
            file.write(b"x")
        assert caught.value.filename == str(path)
        for offset in (-1, 1 << 64):
            with fails(errno.EINVAL, "offset"):
                file.readinto(bytearray(1), offset)
    with fails(errno.EBADF, "closed"):
        file.readinto(bytearray(1))


def test_a_refused_open_says_why_and_truncates_nothing(path, scratch):
    with fails(errno.EOPNOTSUPP, "not on a gpuiofs mount"):
        gpuiofs.open(path, "w", require_daemon=True)
    assert path.read_bytes() == DATA
    with gpuiofs.open(path, "w") as file:
        assert file.size == 0
    with fails(errno.EINVAL, "direct I/O"):
        gpuiofs.open("/proc/version", direct=True)
    (scratch / "link").symlink_to("../blobs/0123")
    with fails(errno.ENOENT, "symbolic link to '../blobs/0123'"):
        gpuiofs.open(scratch / "link")


def test_a_new_file_is_not_truncated(scratch, monkeypatch):
    monkeypatch.setattr(
        os, "ftruncate", lambda *_: pytest.fail("its close would wait for the disk")
    )
    with gpuiofs.open(scratch / "new", "w") as file:
        file.write(DATA)
    assert (scratch / "new").read_bytes() == DATA


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_free_its_own_memory_for_its_parents(path):
    inherited = [gpuiofs.host_buffer(8 << 20) for _ in range(3)]

    def child():
        own = [gpuiofs.host_buffer(8 << 20) for _ in range(3)]  # at the same addresses
        inherited.clear()
        with gpuiofs.open(path) as file:
            return [bytes(buffer[: file.readinto(buffer, 0)]) for buffer in own]

    assert Forked(child).result() == [DATA] * 3


def test_an_empty_buffer_can_be_registered():
    with gpuiofs.registered(bytearray()) as buffer:
        assert buffer == b""


def test_a_forgotten_file_is_closed(path):
    fd = gpuiofs.open(path).fileno()
    gc.collect()
    with pytest.raises(OSError):
        os.fstat(fd)


def test_the_daemon_fills_a_host_buffer_which_its_arrays_keep_alive(mount):
    samples = numpy.frombuffer(gpuiofs.host_buffer(len(DATA)), "u1")
    gc.collect()
    with gpuiofs.open(mount.create("data", DATA)) as file, gpuiofs.registered(samples):
        file.readinto(samples, 0)
        report = gpuiofs.last_report()
        assert (report.daemon_bytes, report.routes) == (len(DATA), {"bounce": len(DATA)})
        with pytest.raises(FileExistsError), gpuiofs.registered(samples[5:]):
            pass
        file.readinto(bytearray(len(DATA)), 0)
        assert "unshareable" in gpuiofs.last_report().reasons
    assert samples.tobytes() == DATA


def test_other_threads_run_while_a_read_waits(mount):
    buffer = gpuiofs.host_buffer(len(DATA))
    with gpuiofs.open(mount.create("data", DATA), require_daemon=True) as file:
        reader = threading.Thread(target=file.readinto, args=(buffer,))
        mount.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: " T " in Path(f"/proc/{mount.pid}/stat").read_text(), "the stop")
        reader.start()
        where = Path(f"/proc/self/task/{reader.native_id}/wchan")
        try:
            wait_until(lambda: "request" in where.read_text(), "the read to wait for the daemon")
        finally:
            mount.process.send_signal(signal.SIGCONT)
        reader.join()
    assert buffer == DATA


def test_read_files_fills_rows_and_a_bad_name_fails_alone(directory):
    names = [f"sample é{i}" for i in range(12)]
    for i, name in enumerate(names[1:], 1):
        (directory / name).write_bytes(DATA[i : 11 * i])
    rows = numpy.zeros((12, 64), "u1")
    results = gpuiofs.read_files(directory, names, rows, offset=2, check=False)
    assert isinstance(results[0].error, FileNotFoundError)
    assert [(result.size, result.file_size, result.error) for result in results[1:]] == [
        (min(64, 10 * i - 2), 10 * i, None) for i in range(1, 12)
    ]
    for i in range(12):
        assert rows[i].tobytes() == DATA[i + 2 : 11 * i][:64].ljust(64, b"\0")

    buffers = [bytearray(3), bytearray(4)]
    with pytest.raises(FileNotFoundError, match=names[0]):
        gpuiofs.read_files(directory, names[:2], buffers)
    assert buffers == [bytes(3), DATA[1:5]]
    for into in (buffers, rows, bytearray(7)):
        with pytest.raises(gpuiofs.BadBufferError, match=r"3 (names|equal rows)"):
            gpuiofs.read_files(directory, names[:3], into)


def test_read_files_takes_any_kind_of_path_and_names_each_cause(mount):
    mount.create(os.fsdecode(b"\xff"), b"data")
    os.mkfifo(mount.path / "fifo")
    names, rows = [b"\xff", Path("absent"), "fifo"], numpy.zeros((3, 4), "u1")
    good, absent, fifo = gpuiofs.read_files(bytes(mount.path), names, rows, check=False)
    assert good.size == 4 and rows.tobytes() == b"data" + bytes(8)
    assert absent.error.filename == str(mount.path / "absent")
    assert "not a regular file" in fifo.error.strerror
    with fails(errno.EOPNOTSUPP, "daemon is required", "host_alloc"):
        gpuiofs.read_files(mount.path, names, rows, require_daemon=True)
    with pytest.raises(TypeError, match="list of names"):
        gpuiofs.read_files(mount.path, b"abc", rows)


def test_the_package_imports_no_framework_and_finds_a_library_of_its_own(scratch):
    package = shutil.copytree(Path(gpuiofs.__file__).parent, scratch / "gpuiofs")
    shutil.copytree(BUILD / "lib", package / "_native/lib", symlinks=True)
    script = """import gpuiofs, sys
assert not {"numpy", "torch", "cupy"} & sys.modules.keys()
print(gpuiofs.version(), open("/proc/self/maps").read())"""

    def run(library):
        env = {**os.environ, "GPUIOFS_LIBRARY": library}
        argv = [sys.executable, "-c", script]
        return subprocess.run(argv, cwd=scratch, env=env, capture_output=True, text=True)

    result = run("")
    assert result.stdout.startswith(gpuiofs.version()), result.stderr
    assert f"{package}/_native/lib/libgpuiofs.so" in result.stdout
    assert "set GPUIOFS_LIBRARY" in run(str(scratch / "absent.so")).stderr


@pytest.mark.parametrize("data_path", ["passthrough", "nopassthrough"])
def test_an_open_file_follows_its_backing_file(make_mount, data_path):
    mount = make_mount(f"{data_path},cache_time=1h")
    ways = [
        lambda file, data: file.size == len(data),
        lambda file, data: file.seek(0, os.SEEK_END) == len(data),
        lambda file, data: file.read(-1, 0) == data,
        lambda file, data: file.read(200, 0) == data[:200],
        lambda file, data: file.read(1 << 40, 0) == data,
    ]
    for i, agrees in enumerate(ways):
        with gpuiofs.open(mount.create(str(i), DATA[:100])) as file:
            for data in (DATA[:100], DATA[1:], DATA[2:9]):
                mount.create(str(i), data)
                os.fstat(file.fileno())
                assert agrees(file, data), i
