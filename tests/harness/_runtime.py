"""The application's side of CUDA and HIP, through ctypes. Pointers and streams are integers.

This needs no pytest. A child process started with a runtime's `env` calls `attach(name)`.
"""

import contextlib
import ctypes
import os
import threading
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

KINDS = ("device", "managed", "pinned", "vmm", "vmm-private", "pool")
GRANULE = 2 << 20
PIECE = 20 << 20  # as in PyTorch's expandable segments
NOT_READY = 600
HOST_FUNCTION = ctypes.CFUNCTYPE(None, c_void_p)
STREAM_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)


class GpuError(Exception):
    def __init__(self, function, code):
        super().__init__(f"{function} failed with error {code}")
        self.code = code


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class Gate:
    """Holds a stream's later work until release(). Freeing or unpinning memory waits for it.

    A watchdog opens it after 30 seconds. That fails a `with` block; without one, check `timed_out`.
    """

    def __init__(self, word):
        self._word = c_uint32.from_address(word)
        self._word.value = 0
        # pytest's timeout cannot interrupt a call that waits in the driver.
        self._watchdog, self.timed_out = threading.Timer(30, self._time_out), False
        self._watchdog.daemon = True
        self._watchdog.start()

    def _time_out(self):
        self.timed_out = True
        self.release()

    @property
    def is_open(self):
        return bool(self._word.value)

    def release(self):
        self._watchdog.cancel()
        self._word.value = 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()
        assert not self.timed_out, "a call waited for the stream that the gate held"


class Runtime:
    """No method changes the thread's current device, and any thread may call them."""

    name = prefix = None
    exports_pools = False
    _ipc_flag = 1

    def __init__(self, library):
        self.library = library
        self.call(self.prefix + "Init", 0)
        self.device_count = self._count_devices()
        self._frees, self._homes, self._streams, self._gates, self._callbacks = {}, {}, {}, [], []

    def device_name(self, ordinal=0):
        """As gpuiofs names it."""
        return f"{self.name}:{ordinal}"

    def status(self, function, *args):
        """Calls any function of the runtime and returns its code. Integers pass as 64 bits."""
        args = (c_uint64(arg % 2**64) if isinstance(arg, int) else arg for arg in args)
        return getattr(self.library, function)(*args)

    def has(self, function):
        return hasattr(self.library, function)

    def call(self, function, *args):
        if code := self.status(function, *args):
            raise GpuError(function, code)

    def result(self, function, *args, of=c_uint64):
        """Calls a function whose first argument is its output."""
        out = of()
        self.call(function, byref(out), *args)
        return out.value

    def alloc(self, size, kind="device", device=0, piece=PIECE):
        """Memory of one of KINDS, with unknown contents. VMM memory comes in pieces of `piece`."""
        assert kind in KINDS, kind
        with self.on(device):
            if kind.startswith("vmm"):
                ptr, free = self._alloc_vmm(size, device, piece, exportable=kind == "vmm")
            else:
                ptr, free = self._alloc(size, kind)
                if kind == "pool":
                    self.call(self.prefix + "StreamSynchronize", None)
        self._frees[ptr], self._homes[ptr] = free, (size, device)
        return ptr

    def _alloc_vmm(self, size, device, piece, exportable):
        size = -(-size // GRANULE) * GRANULE
        ptr = self.result(self.prefix + "MemAddressReserve", size, 0, 0, 0)
        pieces = [(at, min(piece, ptr + size - at)) for at in range(ptr, ptr + size, piece)]
        for at, length in pieces:
            self.map_piece(at, length, device, exportable)

        def free():
            self.synchronize(device)
            for at, length in pieces:
                self.call(self.prefix + "MemUnmap", at, length)
            self._free_addresses(ptr, size)

        return ptr, free

    def _free_addresses(self, ptr, size):
        self.call(self.prefix + "MemAddressFree", ptr, size)

    def create_piece(self, size, device=0, handle_types=1):
        """The handle of new memory that has no address."""
        properties = (c_uint32 * 8)(1, handle_types, 1, device)
        with self.on(device):
            return self.result(self.prefix + "MemCreate", size, properties, 0)

    def map_piece(self, ptr, size, device=0, handle_types=1):
        """Puts new memory at reserved addresses; after unmap_piece(), that replaces a piece."""
        handle = self.create_piece(size, device, handle_types)
        with self.on(device):
            self.call(self.prefix + "MemMap", ptr, size, 0, handle, 0)
            self.call(self.prefix + "MemRelease", handle)
            self.call(self.prefix + "MemSetAccess", ptr, size, (c_uint32 * 3)(1, device, 3), 1)

    def unmap_piece(self, ptr, size):
        with self._near(ptr):
            self.call(self.prefix + "MemUnmap", ptr, size)

    def free(self, ptr):
        with self.on(self._homes.pop(ptr)[1]):
            self._frees.pop(ptr)()

    def _near(self, ptr):
        homes = list(self._homes.items())
        return self.on(next((d for at, (size, d) in homes if at <= ptr < at + size), 0))

    def upload(self, ptr, data):
        """Finished on return. Waits for the null stream, and for no stream made here."""
        with self._near(ptr):
            if data:
                self._copy(ptr, bytes(data), len(data))
            self.call(self.prefix + "StreamSynchronize", None)

    def download(self, ptr, size):
        data = ctypes.create_string_buffer(size)
        with self._near(ptr):
            if size:
                self._copy(data, ptr, size)
        return data.raw

    def fill(self, ptr, byte, size):
        with self._near(ptr):
            self.call(self._memset, ptr, byte, size)
            self.call(self.prefix + "StreamSynchronize", None)

    def free_memory(self, device=0):
        with self.on(device):
            return self.result(self._memory_info, byref(c_size_t()))

    def ipc_handle(self, ptr):
        """The 64 bytes that stand for the whole allocation around `ptr`."""
        handle = IpcHandle()
        with self._near(ptr):
            self.call(self.prefix + "IpcGetMemHandle", byref(handle), self.address_range(ptr)[0])
        return bytes(handle)

    def ipc_open(self, handle, device=0):
        with self.on(device):
            return self.result(self._ipc_open, IpcHandle.from_buffer_copy(handle), self._ipc_flag)

    def ipc_close(self, ptr, device=0):
        with self.on(device):
            self.call(self.prefix + "IpcCloseMemHandle", ptr)

    def address_range(self, ptr):
        base, size = c_uint64(), c_size_t()
        with self._near(ptr):
            self.call(self._address_range, byref(base), byref(size), ptr)
        return base.value, size.value

    def export_piece(self, ptr):
        """A descriptor of the VMM piece around `ptr`. CUDA only."""
        with self._near(ptr):
            handle = self.result("cuMemRetainAllocationHandle", ptr)
            try:
                return self.result("cuMemExportToShareableHandle", handle, 1, 0, of=c_int)
            finally:
                self.call("cuMemRelease", handle)

    def pin(self, ptr, size, read_only=False):
        with self.on(0):
            self.call(self._pin, ptr, size, 9 if read_only else 1)

    def unpin(self, ptr):
        with self.on(0):
            self.call(self._unpin, ptr)

    def uuid(self, device=0):
        uuid = ctypes.create_string_buffer(16)
        self.call(self._uuid, uuid, device)
        return uuid.raw

    def pci(self, device=0):
        text = ctypes.create_string_buffer(16)
        self.call(self.prefix + "DeviceGetPCIBusId", text, len(text), device)
        return text.value.decode().lower()

    def create_stream(self, device=0, blocking=False):
        with self.on(device):
            stream = self.result(self._stream_create, 0 if blocking else 1)
        self._streams[stream] = device
        return stream

    def destroy_stream(self, stream):
        with self.on(self._streams.pop(stream)):
            self.call(self._stream_destroy, stream)

    def _of(self, stream):
        return self.on(self._streams.get(stream, self.current_device or 0))

    def sync(self, stream=None):
        with self._of(stream):
            self.call(self.prefix + "StreamSynchronize", stream)

    def is_idle(self, stream):
        with self._of(stream):
            code = self.status(self.prefix + "StreamQuery", stream)
        if code not in (0, NOT_READY):
            raise GpuError("StreamQuery", code)
        return code == 0

    def synchronize(self, device=0):
        with self.on(device):
            self.call(self._synchronize)

    def copy_async(self, dst, src, size, stream):
        """Between any two kinds of memory; use pinned memory for the host's side."""
        with self._of(stream):
            self._copy_async(dst, src, size, stream)

    def call_async(self, function, stream):
        """Runs `function()` in stream order. It must not use the runtime, nor block for long."""
        self._callbacks.append(HOST_FUNCTION(lambda _: function()))
        with self._of(stream):
            self.call(self.prefix + "LaunchHostFunc", stream, self._callbacks[-1], None)

    def gate(self, stream):
        # Allocating may wait for held streams, so all gates share one page.
        if not self._gates:
            self._gate_page = self.alloc(4096, "pinned")
        word = self._gate_page + 4 * len(self._gates)
        assert word < self._gate_page + 4096, "too many gates"
        self._gates.append(Gate(word))
        with self._of(stream):
            self._wait_value(stream, word)
        return self._gates[-1]

    @contextlib.contextmanager
    def capturing(self, stream, mode="relaxed"):
        """Captures the stream's work into a graph, which is thrown away."""
        graph = c_void_p()
        with self._of(stream):
            self.call(self._begin_capture, stream, ("global", "thread", "relaxed").index(mode))
        try:
            yield
        finally:
            with self._of(stream):
                if not self.status(self.prefix + "StreamEndCapture", stream, byref(graph)):
                    self.call(self.prefix + "GraphDestroy", graph)

    def open_gates(self):
        for gate in self._gates:
            gate.release()

    def release_all(self):
        """Opens the gates, and ends the streams and allocations that are left."""
        self.open_gates()
        for stream in list(self._streams):
            self.sync(stream)
            self.destroy_stream(stream)
        self._gates.clear()
        for ptr in list(self._frees):
            self.free(ptr)


class Cuda(Runtime):
    name, prefix = "cuda", "cu"
    _address_range, _ipc_open = "cuMemGetAddressRange_v2", "cuIpcOpenMemHandle_v2"
    _pin, _unpin = "cuMemHostRegister_v2", "cuMemHostUnregister"
    _stream_create, _stream_destroy = "cuStreamCreate", "cuStreamDestroy_v2"
    _memset, _uuid, _synchronize = "cuMemsetD8_v2", "cuDeviceGetUuid_v2", "cuCtxSynchronize"
    _begin_capture, _memory_info = "cuStreamBeginCapture_v2", "cuMemGetInfo_v2"

    def _count_devices(self):
        return self.result("cuDeviceGetCount", of=c_int)

    @contextlib.contextmanager
    def on(self, device):
        self.call("cuCtxPushCurrent_v2", self.result("cuDevicePrimaryCtxRetain", device))
        try:
            yield
        finally:
            self.result("cuCtxPopCurrent_v2")

    @property
    def current_device(self):
        """None if this thread has no context."""
        return self.result("cuCtxGetDevice", of=c_int) if self.result("cuCtxGetCurrent") else None

    @current_device.setter
    def current_device(self, device):
        context = None if device is None else self.result("cuDevicePrimaryCtxRetain", device)
        self.call("cuCtxSetCurrent", context)

    def _alloc(self, size, kind):
        function, *flags = {
            "device": ["cuMemAlloc_v2"],
            "managed": ["cuMemAllocManaged", 1],
            "pinned": ["cuMemHostAlloc", 3],
            "pool": ["cuMemAllocAsync", None],
        }[kind]
        ptr = self.result(function, size, *flags)
        return ptr, lambda: self.call("cuMemFreeHost" if kind == "pinned" else "cuMemFree_v2", ptr)

    def _copy(self, dst, src, size):
        self.call("cuMemcpy", dst, src, size)

    def _copy_async(self, dst, src, size, stream):
        self.call("cuMemcpyAsync", dst, src, size, stream)

    def _wait_value(self, stream, word):
        seen = self.result("cuMemHostGetDevicePointer_v2", word, 0)
        self.call("cuStreamWaitValue32_v2", stream, seen, 1, 0)


class Hip(Runtime):
    name, prefix = "hip", "hip"
    _address_range, _ipc_open = "hipMemGetAddressRange", "hipIpcOpenMemHandle"
    _pin, _unpin = "hipHostRegister", "hipHostUnregister"
    _stream_create, _stream_destroy = "hipStreamCreateWithFlags", "hipStreamDestroy"
    _memset, _uuid, _synchronize = "hipMemset", "hipDeviceGetUuid", "hipDeviceSynchronize"
    _begin_capture, _memory_info = "hipStreamBeginCapture", "hipMemGetInfo"
    _INFER_DIRECTION = 4

    def _count_devices(self):
        return self.result("hipGetDeviceCount", of=c_int)

    @contextlib.contextmanager
    def on(self, device):
        saved, self.current_device = self.current_device, device
        try:
            yield
        finally:
            self.current_device = saved

    @property
    def current_device(self):
        return self.result("hipGetDevice", of=c_int)

    @current_device.setter
    def current_device(self, device):
        self.call("hipSetDevice", device)

    @property
    def version(self):
        """As (6, 3)."""
        number = self.result("hipRuntimeGetVersion", of=c_int)
        return number // 10000000, number // 100000 % 100

    @property
    def _ipc_flag(self):
        return int(self.version >= (6, 0))

    def ipc_handle(self, ptr):
        """Keeps HSA alive, or at exit HIP 6.3 frees it under the thread that serves IPC."""
        if self.has("hsa_init"):
            self.call("hsa_init")
        return super().ipc_handle(ptr)

    def fill(self, ptr, byte, size):
        """HIP 6 fills no range that crosses from one piece into the next."""
        while size:
            base, length = self.address_range(ptr)
            step = min(size, base + length - ptr)
            super().fill(ptr, byte, step)
            ptr, size = ptr + step, size - step

    def _alloc_vmm(self, size, device, piece, exportable):
        """HIP 7.2 refuses access to a last piece that is shorter than the first."""
        size = -(-size // piece) * piece if size > piece else size
        return super()._alloc_vmm(size, device, piece, exportable)

    def _free_addresses(self, ptr, size):
        """HIP 6 may forget a new reservation at the address of an old one, and then crashes."""
        if self.version[0] != 6:
            super()._free_addresses(ptr, size)

    @property
    def exports_pools(self):
        """Before HIP 7, a pool's memory is an allocation like any other."""
        return self.version < (7, 0)

    def last_error(self):
        """Reads and clears this thread's."""
        return self.status("hipGetLastError")

    def call_async(self, function, stream):
        """HIP 5.2 has only the older call."""
        if self.has("hipLaunchHostFunc"):
            super().call_async(function, stream)
            return
        self._callbacks.append(STREAM_CALLBACK(lambda *_: function()))
        with self._of(stream):
            self.call("hipStreamAddCallback", stream, self._callbacks[-1], None, 0)

    def _pool_stream(self):
        """HIP 5.2 crashes on the null stream, so it gets a blocking stream in its place."""
        if self.version < (6, 0):
            return self.create_stream(self.current_device, blocking=True)
        return None

    def _alloc(self, size, kind):
        function, *flags = {
            "device": ["hipMalloc"],
            "managed": ["hipMallocManaged", 1],
            "pinned": ["hipHostMalloc", 3],
            "pool": ["hipMallocAsync", self._pool_stream() if kind == "pool" else None],
        }[kind]
        ptr = self.result(function, size, *flags)
        return ptr, lambda: self.call("hipHostFree" if kind == "pinned" else "hipFree", ptr)

    def _copy(self, dst, src, size):
        self.call("hipMemcpy", dst, src, size, self._INFER_DIRECTION)

    def _copy_async(self, dst, src, size, stream):
        self.call("hipMemcpyAsync", dst, src, size, self._INFER_DIRECTION, stream)

    def _wait_value(self, stream, word):
        self.call("hipStreamWaitValue32", stream, word, 1, 0, 0xFFFFFFFF)


def attach(name):
    """The runtime that this process's environment selects."""
    if name == "cuda":
        return Cuda(ctypes.CDLL("libcuda.so.1"))
    return Hip(ctypes.CDLL(os.environ.get("GPUIOFS_HIP_LIBRARY", "libamdhip64.so.7")))
