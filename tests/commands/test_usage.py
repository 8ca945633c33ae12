"""Help, wrong command lines, completion, and the documents that list the options."""

import os
import re
import subprocess

import pytest
from harness.commands import refusal
from harness.mount import BUILD, REPO, gpuiofs

COMMANDS = ["mount", "unmount", "load", "warm", "evict", "run", "stats", "bench", "doctor"]


def listed_commands():
    return re.findall(r"^  (\w+) ", gpuiofs("--help").stdout, re.MULTILINE)


def options_of(command):
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", gpuiofs(command, "--help").stdout, re.MULTILINE)


def test_every_command_has_help_with_an_example():
    assert set(listed_commands()) >= set(COMMANDS)
    for command in listed_commands():
        text = gpuiofs(command, "--help").stdout
        assert text.startswith(f"usage: gpuiofs {command} ")
        assert f"example: gpuiofs {command} " in text
        assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("option", ["--bogus", "-Z"])
def test_an_unknown_option_is_named(command, option):
    said = refusal(command, option, status=2)
    assert f"gpuiofs: unknown option '{option}'" in said and "--help" in said


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "usage: gpuiofs COMMAND"),
        ("frob", "unknown command 'frob'"),
        ("mount .", "name a backing directory and a mountpoint"),
        ("mount . . -o", "-o needs a value"),
        ("unmount", "name one mountpoint"),
        ("load", "name a file or directory"),
        ("load . --device", "--device needs a value"),
        ("load . --buffer lots", "--buffer needs a size"),
        ("load . --buffer 100", "at least 4K"),
        ("load . --buffer -4M", "--buffer needs a size"),
        ("load . --verify=yes", "unknown option '--verify=yes'"),
        ("warm", "name a file or directory"),
        ("evict", "name a file or directory"),
        ("run", "name a command"),
        ("run --", "name a command"),
        ("run --report --no-hooks true", "cannot go with --no-hooks"),
        ("stats", "name one mountpoint"),
        ("stats . .", "name one mountpoint"),
        ("stats . --json --watch", "choose one of"),
        ("stats . --interval 1", "--interval needs --watch"),
        ("stats . --watch --interval 0", "--interval needs a time"),
        ("bench", "name one file or directory"),
        ("bench . --rounds 0", "from 1 to 100"),
        ("bench . --rounds 1.5", "from 1 to 100"),
        ("bench . --size 4K", "at least 1024K"),
        ("doctor . .", "one path at most"),
        ("doctor --qualify-p2p", "needs a directory"),
    ],
)
def test_a_wrong_command_line_says_what_is_wrong(line, cause):
    assert cause in refusal(*line.split(), status=2)


@pytest.mark.parametrize("command", ["load", "warm", "evict", "stats", "bench", "doctor"])
def test_a_bad_path_is_named(command, mount):
    file = mount.create("file", b"x")
    os.mkfifo(mount.backing / "fifo")
    for path, cause in [
        (mount.path / "missing", "No such file or directory"),
        (file / "below", "Not a directory"),
        (mount.path / "fifo", "neither a regular file nor a directory"),
    ]:
        said = refusal(command, path)
        assert str(path) in said and cause in said


@pytest.mark.parametrize("command", ["unmount", "load", "warm", "evict", "stats", "doctor"])
def test_a_name_in_an_error_cannot_drive_the_terminal(command, mount):
    said = refusal(command, mount.path / os.fsdecode("é\x1b[2J\n\x9b".encode() + b"\xff"))
    assert "/é?[2J????" in said and said.count("\n") == 1


@pytest.mark.parametrize("command", ["stats", "doctor"])
def test_a_name_in_a_report_cannot_drive_the_terminal(command, make_mount, scratch):
    (scratch / "a\x1b[2J").mkdir()
    mount = make_mount(backing=scratch / "a\x1b[2J", path=scratch / "a\x1b[2J")
    said = gpuiofs(command, mount.path).stdout
    assert "a?[2J" in said and "\x1b" not in said


@pytest.mark.parametrize("command", ["warm", "evict", "stats", "bench"])
def test_a_path_outside_any_mount_is_refused_with_the_remedy(command, scratch):
    said = refusal(command, scratch)
    assert f"{scratch} is not on a gpuiofs mount" in said and "`gpuiofs mount" in said


@pytest.mark.parametrize("command", ["load", "warm", "evict", "stats", "bench", "doctor"])
def test_a_dead_mount_is_refused_with_the_remedy(command, mount):
    mount.kill()
    assert "has died; run `gpuiofs mount`" in refusal(command, mount.path)


@pytest.mark.parametrize("command", ["load", "warm", "bench"])
def test_a_device_that_does_not_exist_is_named(command, runtime, mount):
    for device, status in ((f"{runtime.name}:99", 1), ("tpu:0", 2), (runtime.name, 2), ("", 2)):
        said = refusal(command, mount.path, "--device", device, status=status, env=runtime.env)
        assert device in said and f"{runtime.name}:" in said.replace(f"{runtime.name}:99", "")


def test_output_that_cannot_be_written_is_a_failure(mount):
    with open("/dev/full", "w") as full:
        argv = [BUILD / "bin/gpuiofs", "stats", mount.path, "--json"]
        result = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and "standard output" in result.stderr


def test_the_manual_and_the_man_page_cover_every_option():
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", REPO / "docs/man/gpuiofs.1"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not page.stderr
    manual = (REPO / "docs/commands.md").read_text()
    for command in listed_commands():
        entry = re.search(
            rf"^   {command} .*?(?=^ {{0,3}}\S)", page.stdout, re.MULTILINE | re.DOTALL
        )
        assert entry and all(option in entry[0] for option in options_of(command)), command
        if "mount" not in command:
            usage = gpuiofs(command, "--help").stdout.splitlines()[0].removeprefix("usage: ")
            assert usage in manual


def completions(*words, cwd=None):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _gpuiofs "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf '%s\\n' "${COMPREPLY[@]}" """
    argv = [
        "bash",
        "-c",
        script,
        REPO / "mount-helpers/gpuiofs.bash",
        BUILD / "bin/gpuiofs",
        *words,
    ]
    return set(subprocess.check_output(argv, text=True, cwd=cwd).splitlines()) - {""}


def test_bash_completes_commands_options_and_operands(make_mount, scratch):
    (scratch / "a point").mkdir()
    (scratch / "a file").touch()
    mount = make_mount(path=scratch / "a point")

    assert completions("") >= set(COMMANDS)
    assert completions("lo") == {"load"}
    assert completions("load", "--d") == {"--device", "--direct"}
    assert completions("unmount", "--") == {"--lazy", "--force", "--help"}
    assert completions("bench", "--device", "h") == {"host", "hip:0"}
    assert completions("mount", "-o", "ro,pin_") == {"ro,pin_budget="}
    assert completions("mount", "-o", "ro,pin") == {"ro,pin=", "ro,pin_budget="}
    assert completions("load", "a", cwd=scratch) == {"a point", "a file"}
    assert completions("mount", "a", cwd=scratch) == {"a point"}
    assert completions("stats", f"{scratch}/") == {str(mount.path)}
    assert "bash" in completions("run", "--", "bas")
    assert "bash" in completions("run", "--report", "--", "bas")
    assert completions("run", "--no") == {"--no-hooks"}
