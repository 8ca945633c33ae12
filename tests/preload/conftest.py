import pytest
from harness.mount import BUILD
from preload._hooked import Hooked


@pytest.fixture
def hooked(gpu):
    """Once for each runtime."""
    return Hooked(gpu)


@pytest.fixture
def hooked_cuda(nvidia):
    """For what only CUDA has."""
    return Hooked(nvidia)


@pytest.fixture(params=["new-kernel", "old-kernel"])
def kernel(request):
    """A prefix for a command line. The old kernel lacks PAGEMAP_SCAN and PROCMAP_QUERY."""
    return [BUILD / "tests/deny-syscall", "procfs-ioctls"] if request.param == "old-kernel" else []
