"""Programs that know nothing of gpuiofs, in one process to share the imports.

Usage: python models.py DEVICE

Each line of input is JSON: a function's name and its arguments. Each answer is a line of JSON.
"""

import hashlib
import json
import sys
from pathlib import Path

import diffusers
import safetensors.torch
import torch
import transformers

DEVICE = sys.argv[1]
TEXT = "The quickest way to load a model is"


def digest(tensors):
    def of(tensor):
        assert tensor.device == torch.device(DEVICE)
        return hashlib.sha1(tensor.reshape(-1).view(torch.uint8).cpu().numpy()).hexdigest()

    return [(name, of(tensor.detach())) for name, tensor in tensors.items()]


def make(directory, width):
    """Models with random weights. Each has several shards, or is one file named "file"."""
    directory = Path(directory)
    sizes = {"hidden_size": width, "num_attention_heads": 8, "num_key_value_heads": 4}
    sizes |= {"num_hidden_layers": 4, "vocab_size": 8 * width}
    experts = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": width // 4}
    with torch.device(DEVICE):
        for name, config in (
            ("experts", transformers.Qwen3MoeConfig(**sizes, **experts)),
            ("dense", transformers.LlamaConfig(**sizes, intermediate_size=4 * width)),
        ):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            model.save_pretrained(directory / name, max_shard_size=64 * width**2)
        diffusion = diffusers.DiTTransformer2DModel(8, width // 8, num_layers=2, sample_size=8)
    diffusion.save_pretrained(directory / "diffusion")
    (directory / "pickled").mkdir()
    torch.save(model.state_dict(), directory / "pickled/file")


def shards(directory):
    return sorted(Path(directory).glob("*.safetensors"))


def generate(model, prompt):
    prompt = torch.tensor([prompt], device=DEVICE)
    tokens = model.generate(prompt, do_sample=False, min_new_tokens=8, max_new_tokens=8)
    return tokens[0].tolist()


def language_model(directory):
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, device_map=DEVICE)
    return digest(model.state_dict()), generate(model, list(range(5, 25)))


def diffusion_model(directory):
    model = diffusers.DiTTransformer2DModel.from_pretrained(directory).to(DEVICE)
    step = torch.tensor([3], device=DEVICE)
    image = model(torch.linspace(-1, 1, 256, device=DEVICE).view(1, 4, 8, 8), step, step).sample
    return digest(model.state_dict() | {"image": image})


def copy_loop(directory):
    """As in vLLM and SGLang."""
    parameters = {}
    for path in shards(directory):
        with safetensors.safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_tensor(name)
                parameters[name] = torch.empty_like(tensor, device=DEVICE).copy_(tensor)
    return digest(parameters)


def get_tensor(directory):
    files = [safetensors.safe_open(path, "pt", DEVICE) for path in shards(directory)]
    return digest({name: file.get_tensor(name) for file in files for name in file.offset_keys()})


def load_file(directory, backend="mmap"):
    files = shards(directory)
    return [digest(safetensors.torch.load_file(path, DEVICE, backend=backend)) for path in files]


def torch_load(directory, mmap=False):
    return digest(torch.load(Path(directory, "file"), mmap=mmap))


def torch_load_by_function(directory):
    def move(storage, _):
        return storage.to(device=torch.device(DEVICE))

    return digest(torch.load(Path(directory, "file"), map_location=move))


def complete(directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, device_map=DEVICE)
    return digest(model.state_dict()), tokenizer.decode(generate(model, tokenizer.encode(TEXT)))


def embed(directory):
    """With the weights loaded by hand."""
    inputs = transformers.AutoTokenizer.from_pretrained(directory)(TEXT, return_tensors="pt")
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(directory))
    weights = safetensors.torch.load_file(shards(directory)[0], DEVICE, backend="pread")
    assert not model.load_state_dict(weights, strict=False, assign=True).missing_keys
    return digest(dict(model.to(DEVICE).eval()(**inputs.to(DEVICE))))


answers, sys.stdout = sys.stdout, sys.stderr
transformers.logging.disable_progress_bar()
for line in sys.stdin:
    name, *args = json.loads(line)
    print(json.dumps(globals()[name](*args)), file=answers, flush=True)
