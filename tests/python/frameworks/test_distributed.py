"""load_into() of DTensor parameters and of wrapped modules, with a process for each rank."""

import os
import subprocess
import sys

import pytest
import torch
from gpuiofs.safetensors import FormatError, load_into, save_file
from torch import nn

RANKS = 4


def model():
    """Its sizes do not divide by the ranks, and leave one of them no rows of the last layer."""
    net = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10), nn.BatchNorm1d(10), nn.Linear(10, 3))
    net[1].weight = net[0].weight
    return net


def assert_loaded(module, state):
    for name, tensor in module.state_dict().items():
        whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        assert torch.equal(whole.cpu(), state[name]), name


def check_placements(directory, state, mesh):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    layouts = [(Shard(0), Shard(0)), (Shard(0), Shard(1)), (Replicate(), Shard(1))]
    for placements in [*layouts, (Replicate(), Replicate()), (Partial(), Shard(0))]:
        for device in (mesh.device_type, "meta"):
            net = model().to(device)
            for layer in (net[0], net[3]):
                layer.weight = nn.Parameter(distribute_tensor(layer.weight, mesh, placements))
            net[1].weight = net[0].weight
            with pytest.raises(FormatError, match="different values"):
                load_into(net, f"{directory}/untied", device=mesh.device_type)
            assert load_into(net, f"{directory}/model", device=mesh.device_type) == ([], [])
            assert_loaded(net, state)
            assert net[1].weight is net[0].weight and net[0].weight.placements == placements


def check_fully_shard(directory, state, mesh):
    from torch.distributed.fsdp import fully_shard

    words, expected = torch.arange(10, device=mesh.device_type), model().to(mesh.device_type).eval()
    expected.load_state_dict(state)
    for device in (mesh.device_type, "meta"):
        with torch.device(device):
            net = fully_shard(model().eval(), mesh=mesh)
        load_into(net, f"{directory}/model", device=mesh.device_type)
        assert_loaded(net, state)
        torch.testing.assert_close(net(words), expected(words))


def check_fully_shard_over_tensor_parallelism(directory, state, mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    net = nn.Sequential(nn.Linear(8, 8))
    fully_shard(parallelize_module(net, mesh["tp"], {"0": ColwiseParallel()}), mesh=mesh["dp"])
    load_into(net, f"{directory}/model", names=["0.weight"], slices={"0.weight": slice(8)})
    assert torch.equal(net[0].weight.full_tensor().cpu(), state["0.weight"][:8])


def check_data_parallel(directory, state, device):
    net = nn.parallel.DistributedDataParallel(model().to(device))
    with pytest.raises(FormatError, match="pass its attribute module"):
        load_into(net, f"{directory}/model")
    load_into(net, f"{directory}/wrapped")
    assert_loaded(net.module, state)


def rank_main(directory, device, rank, ranks):
    from torch.distributed.device_mesh import init_device_mesh

    store = torch.distributed.FileStore(os.environ["STORE"], ranks)
    backend = "gloo" if device == "cpu" else "nccl"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    side = int(ranks**0.5)
    grid = init_device_mesh(device, (side, side), mesh_dim_names=("dp", "tp"))
    state = torch.load(f"{directory}/expected")
    check_placements(directory, state, grid)
    check_fully_shard(directory, state, init_device_mesh(device, (ranks,)))
    check_fully_shard_over_tensor_parallelism(directory, state, grid)
    check_data_parallel(directory, state, device)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_each_rank_loads_its_own_part(directory, device, tmp_path):
    net = model()
    net(torch.arange(10))
    state = net.state_dict()
    torch.save(state, directory / "expected")
    save_file(state, directory / "model")
    save_file({f"module.{name}": value for name, value in state.items()}, directory / "wrapped")
    untied = state["1.weight"].clone()
    untied[-1, -1] += 1  # which only one rank holds
    save_file(state | {"1.weight": untied}, directory / "untied")

    ranks = RANKS if device == "cpu" else 1  # NCCL needs a GPU for each
    env = {"PYTHONPATH": os.pathsep.join(sys.path), "STORE": str(tmp_path / "store")}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    argv = [sys.executable, __file__, directory, torch.device(device).type]
    processes = [
        subprocess.Popen([*argv, str(rank), str(ranks)], env=os.environ | env)
        for rank in range(ranks)
    ]
    try:
        assert [process.wait() for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    rank_main(*sys.argv[1:3], *map(int, sys.argv[3:]))
