"""gpuiofs doctor, on made-up machines and on real transfers."""

import errno
import os

import pytest
from commands._diagnosis import Diagnosis
from harness.commands import MIB, PINNED_ROUTE
from harness.gpu import needs_double
from harness.mount import as_user, gpuiofs, public_build

GIB = 1 << 30
CARD = "0000:03:00.0"


def write_tree(root, files):
    for name, text in files.items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")


def card(address=CARD, bar=32 * GIB, **changes):
    """A 32 GiB AMD card. Its last resource is a window for virtual functions, and no BAR."""
    sizes = [bar, 0, 2 * MIB, 0, 0, MIB, 0, 256 * GIB]
    start = 0x7800000000
    attributes = {
        "vendor": "0x1002",
        "class": "0x030000",
        "mem_info_vram_total": 32 * GIB,
        "resource": "\n".join(
            f"{start:#018x} {start + size - 1:#018x} {0x14220C:#018x}" if size else "0x0 0x0 0x0"
            for size in sizes
        ),
        "current_link_speed": "16.0 GT/s PCIe",
        "max_link_speed": "16.0 GT/s PCIe",
        "current_link_width": 16,
        "max_link_width": 16,
        "numa_node": -1,
    } | changes
    return {f"sys/bus/pci/devices/{address}/{name}": text for name, text in attributes.items()}


KERNEL = {
    "dev/fuse": "",
    "proc/sys/kernel/osrelease": "6.12.0",
    "boot/config-6.12.0": "CONFIG_FUSE_PASSTHROUGH=y\nCONFIG_PCI_P2PDMA=y",
}


@pytest.fixture
def diagnose(scratch):
    def run(files, **kwargs):
        write_tree(scratch / "root", KERNEL | files)
        (scratch / "file").write_bytes(os.urandom(8192))
        env = {"GPUIOFS_TEST_SYSROOT": str(scratch / "root")}
        return Diagnosis(scratch / "file", env=env, **kwargs)

    return run


@pytest.mark.parametrize(
    ("changes", "check", "verdict", "phrases"),
    [
        ({}, "model", "note", ["AMD", "ROCm"]),
        ({"vendor": "0x10de", "class": "0x030200"}, "model", "note", ["NVIDIA", "driver"]),
        ({"class": "0x120000"}, "bar", "ok", ["32.0 GiB covers all"]),
        ({"bar": 256 * MIB}, "bar", "warning", ["256 MiB", "32.0 GiB", "Resizable BAR"]),
        ({"resource": "garbage"}, "bar", "note", ["does not show"]),
        ({"mem_info_vram_total": None}, "bar", "note", ["unknown"]),
        ({}, "link", "ok", ["16 GT/s x16, at most 31.5 GB/s"]),
        ({"current_link_width": 4}, "link", "warning", ["x4", "can do x16", "slot"]),
        ({"current_link_speed": "2.5 GT/s PCIe"}, "link", "note", ["4.0 GB/s", "can do 16 GT/s"]),
        ({"current_link_speed": "Unknown"}, "link", "note", ["does not show"]),
        ({"numa_node": 1}, "numa", "ok", ["node 1 of 0-1", "numactl --cpunodebind=1"]),
        ({}, "iommu", "ok", ["off"]),
        ({"iommu_group/type": "identity"}, "iommu", "ok", ["passing"]),
        ({"iommu_group/type": "DMA-FQ"}, "iommu", "warning", ["DMA-FQ", "iommu=pt"]),
    ],
)
def test_a_card_is_judged_from_sysfs(diagnose, changes, check, verdict, phrases):
    files = card(**changes) | {"sys/devices/system/node/online": "0-1"}
    diagnose(files).expect(CARD, check, verdict, *phrases)


def test_other_devices_are_not_taken_for_gpus(diagnose):
    audio, console = card("0000:03:00.1", **{"class": "0x040300"}), card(vendor="0x1a03")
    assert not [
        each for each in diagnose(audio | console).findings if "0000:03:00" in each["subject"]
    ]


NO_CONFIG = {"boot/config-6.12.0": None}


@pytest.mark.parametrize(
    ("files", "check", "verdict", "phrase"),
    [
        ({}, "fuse", "ok", "usable"),
        ({"dev/fuse": None}, "fuse", "warning", "modprobe fuse"),
        (
            {"proc/sys/kernel/osrelease": "6.8.0-45-generic"},
            "passthrough",
            "warning",
            "6.9 or later",
        ),
        ({"boot/config-6.12.0": ""}, "passthrough", "warning", "CONFIG_FUSE_PASSTHROUGH"),
        ({"proc/sys/kernel/io_uring_disabled": 2}, "io_uring", "warning", "sysctl"),
        ({}, "p2pdma", "ok", "has CONFIG_PCI_P2PDMA"),
        ({"boot/config-6.12.0": "# CONFIG_PCI_P2PDMA is not set"}, "p2pdma", "note", "lacks"),
        (NO_CONFIG, "p2pdma", "note", "cannot tell"),
        (NO_CONFIG | {"proc/kallsyms": "0 T pci_p2pdma_add_resource"}, "p2pdma", "ok", "has"),
    ],
)
def test_the_kernel_is_judged(diagnose, files, check, verdict, phrase):
    diagnose(files).expect("kernel", check, verdict, phrase)


def test_a_users_limits_are_noted(diagnose, scratch):
    prefix = ["prlimit", "--memlock=65536", *(as_user(4321) if os.geteuid() == 0 else [])]
    diagnosis = diagnose({}, prefix=prefix, build=public_build(scratch))
    diagnosis.expect("kernel", "memlock", "note", "64.0 KiB", "ulimit -l")
    diagnosis.expect("kernel", "passthrough", "note", "Mount as root")


def test_without_a_path_it_tries_a_temporary_file(scratch):
    text = gpuiofs("doctor", env={"TMPDIR": str(scratch)}).stdout
    assert "32.0 MiB verified: bounce 100%; in this process" in text and "0 broken" in text
    assert not list(scratch.iterdir())


def test_a_directory_is_described_and_left_as_it_was(make_mount):
    mount = make_mount("nopassthrough")
    diagnosis = Diagnosis(mount.path)
    diagnosis.expect(mount.path, "mount", "ok", f"daemon {mount.pid} overlays {mount.backing}")
    diagnosis.expect(mount.path, "passthrough", "warning", "nopassthrough")
    diagnosis.expect("host", "uncached", "ok", "by the daemon")
    assert not list(mount.backing.iterdir())

    diagnosis = Diagnosis(mount.backing)
    diagnosis.expect(mount.backing, "mount", "note", "gpuiofs mount")
    diagnosis.expect(mount.backing, "direct-io", "ok", "multiples of")


def test_a_read_only_directory_lends_a_file_if_it_has_one(make_mount):
    mount = make_mount("ro")
    Diagnosis(mount.path).expect(mount.path, "file", "warning", "no file")
    mount.create("file", os.urandom(MIB))
    Diagnosis(mount.path).expect("host", "cached", "ok", "1.00 MiB verified")


def test_each_gpu_and_each_pair_gets_a_verified_transfer(runtime, gpu_mount):
    diagnosis = Diagnosis(gpu_mount.path, env=runtime.env)
    count, route = runtime.device_count, PINNED_ROUTE[runtime.name]
    assert diagnosis.ok
    diagnosis.expect("runtimes", runtime.name, "ok", f"with {count} GPU")
    for gpu in (f"{runtime.name}:{ordinal}" for ordinal in range(count)):
        diagnosis.expect(gpu, "cached", "ok", f"32.0 MiB verified: {route}", "by the daemon")
        diagnosis.expect(gpu, "uncached", "ok", "32.0 MiB verified", "by the daemon")
        diagnosis.expect(gpu, "compute-mode", "ok")
    copies = [
        each["text"] for each in diagnosis.about("peers", "copy") if runtime.name in each["text"]
    ]
    assert len(copies) == count * (count - 1) and all("verified at" in text for text in copies)


@needs_double
def test_a_runtimes_gpu_is_matched_with_its_card(cuda, scratch):
    cuda.configure(memory=32 * GIB)
    small_bar = card("0000:a1:00.0", 256 * MIB, vendor="0x10de", mem_info_vram_total=None)
    write_tree(cuda.sysroot, KERNEL | small_bar)
    (scratch / "file").write_bytes(b"x")
    diagnosis = Diagnosis(scratch / "file", env=cuda.env)
    diagnosis.expect("cuda:1", "bar", "warning", "256 MiB", "32.0 GiB")
    diagnosis.expect("cuda:1", "p2p", "note", "bounce", "nvidia-fs")
    assert not diagnosis.about("0000:a1:00.0", "model")


@needs_double
def test_an_exclusive_gpu_that_is_in_use_is_named(cuda, scratch):
    """The doctor gets no context on it, since this process has one."""
    cuda.configure(exclusive=1, devices=1)
    (scratch / "file").write_bytes(b"x")
    diagnosis = Diagnosis(scratch / "file", env=cuda.env)
    diagnosis.expect("cuda:0", "compute-mode", "warning", "nvidia-smi")
    diagnosis.expect("cuda:0", "p2p", "note", "bounce", "busy")


@needs_double
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "takes pages: the driver pins"),
        ({"read_only_pins": 0}, "takes copies: the driver does not pin"),
        ({"host_page_tables": 1}, "takes copies: the GPU uses the host's page tables"),
    ],
)
def test_each_gpu_has_its_kind_of_pinning_and_its_node(runtime, scratch, settings, said):
    runtime.configure(**settings)
    runtime.place([1, 0], ["0", "0"])
    (scratch / "file").write_bytes(b"x")
    diagnosis = Diagnosis(scratch / "file", env=runtime.env)
    said = "takes copies: AMD's driver" if runtime.name == "hip" else said
    for ordinal in (0, 1):
        diagnosis.expect(f"{runtime.name}:{ordinal}", "pin", "ok", f"pin=auto {said}")
        diagnosis.expect(f"{runtime.name}:{ordinal}", "numa", "ok", f"node {1 - ordinal} of 0-1")


@needs_double
def test_a_file_that_cannot_be_mapped_gets_copies(cuda):
    diagnosis = Diagnosis("/sys/kernel/notes", env=cuda.env)
    diagnosis.expect("cuda:0", "pin", "ok", "takes copies", "cannot be mapped")


@needs_double
def test_on_a_mount_the_engine_says_whether_the_backing_file_can_be_pinned(cuda, make_mount):
    cuda.configure(devices=1)
    path = make_mount(env=cuda.env).create("file", os.urandom(4 * MIB))
    with cuda.inject("pin"):
        gpuiofs("warm", path, env=cuda.env)
    diagnosis = Diagnosis(path, env=cuda.env)
    diagnosis.expect("cuda:0", "pin", "ok", "takes copies: the backing files")
    diagnosis.expect("cuda:0", "cached", "ok", "memory 100%")


@needs_double
@pytest.mark.parametrize(
    ("pin", "verdict"), [("pages", "warning"), ("copies", "ok"), ("none", "note")]
)
def test_a_mounts_own_choice_of_pinning_is_judged(hip, make_mount, pin, verdict):
    hip.configure(devices=1)
    diagnosis = Diagnosis(make_mount(f"ro,pin={pin}", env=hip.env).path, env=hip.env)
    diagnosis.expect("hip:0", "pin", verdict, f"has pin={pin}; pin=auto would take copies")


@needs_double
@pytest.mark.parametrize(("peers", "way"), [(1, "with peer access"), (0, "through the host")])
def test_a_copy_between_gpus_says_which_way_it_went(runtime, scratch, peers, way):
    runtime.configure(peers=peers)
    (scratch / "file").write_bytes(b"x")
    copies = Diagnosis(scratch / "file", env=runtime.env).about("peers", "copy")
    assert [each["text"].endswith(way) for each in copies] == [True, True]


@needs_double
def test_copies_that_deliver_wrong_bytes_are_broken(runtime, scratch):
    # The file spans several chunks. With one, the copy back would flip the same byte again.
    (scratch / "file").write_bytes(os.urandom(3 * MIB))
    with runtime.inject("dma", "corrupt", count=0):
        diagnosis = Diagnosis(scratch / "file", env=runtime.env)
    diagnosis.expect(f"{runtime.name}:0", "cached", "broken", "differ at byte")
    assert [("wrong bytes" in each["text"]) for each in diagnosis.about("peers", "copy")] == [
        True
    ] * 2


@needs_double
@pytest.mark.parametrize("machine", ["capable", "incapable", "refusing", "lying"])
def test_only_a_machine_whose_p2p_works_qualifies(runtime, make_mount, machine):
    runtime.configure(devices=1)
    if machine != "incapable":
        runtime.enable_p2p()
    if machine == "refusing":
        runtime.inject("p2p", code=errno.ENODEV if runtime.name == "hip" else 5008, count=0)
    if machine == "lying":
        runtime.inject("p2p", "corrupt", count=0)
    mount = make_mount(env=runtime.env)
    # Outside a mount the same routes run in the command, and there is no wait for pinning.
    directory = mount.path if machine in ("capable", "lying") else mount.backing
    diagnosis = Diagnosis(directory, "--qualify-p2p", env=runtime.env)
    for check in ("p2p-read", "p2p-write"):
        expected = ("ok", "verified: p2p 100%") if machine == "capable" else ("broken",)
        diagnosis.expect(f"{runtime.name}:0", check, *expected)


def test_a_machine_without_a_gpu_does_not_qualify(scratch):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    Diagnosis(scratch, "--qualify-p2p", env=hidden).expect(
        "runtimes", "p2p-read", "broken", "no GPU"
    )
