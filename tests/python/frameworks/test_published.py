"""Published models, compared with from_pretrained(). The first run downloads 1 GB."""

import os
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from gpuiofs.safetensors import FormatError, load_file, load_into
from harness.mount import Mount, scratch_directory

WORDS = torch.arange(100, 1700, 100)[None]


@pytest.fixture(scope="module")
def fetch():
    """Returns a model's directory, in a mount of the whole Hugging Face cache."""
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)

    def download(name):
        files = ["config.json", "model.safetensors"]
        snapshot = huggingface_hub.snapshot_download(name, allow_patterns=files)
        return mount.path / os.path.relpath(snapshot, cache)

    with scratch_directory() as root:
        (root / "mount").mkdir()
        with Mount(cache, root / "mount") as mount:
            yield download


def published(path):
    """The model as from_pretrained() has it, and one of that configuration without values."""
    config = transformers.AutoConfig.from_pretrained(path)
    kind = getattr(transformers, config.architectures[0])
    expected = kind.from_pretrained(path, dtype=torch.float32)
    with torch.device("meta"):
        return expected, kind(config).eval()


@torch.no_grad()
def assert_same(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
    inputs = {"decoder_input_ids": WORDS} if model.config.is_encoder_decoder else {}
    torch.testing.assert_close(model(WORDS, **inputs)[0], expected(WORDS, **inputs)[0])


def test_a_dense_encoder(fetch):
    path = fetch("cross-encoder/ms-marco-MiniLM-L6-v2")
    expected, model = published(path)
    model = type(model)(model.config).eval()
    # The file is from when this buffer was saved.
    with pytest.raises(FormatError, match=r"no 'bert.embeddings.position_ids'.*gpuiofs run"):
        load_into(model, path)
    assert load_into(model, path, names=lambda name: "position_ids" not in name) == ([], [])
    assert_same(model, expected)


def test_a_decoder_with_tied_weights_and_buffers_that_are_not_saved(fetch):
    path = fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    expected, model = published(path)
    with pytest.warns(RuntimeWarning, match="'model.rotary_emb.inv_freq'"):
        assert load_into(model, path, device="cpu") == ([], [])
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same(model, expected)


def test_an_encoder_decoder_with_tied_weights(fetch):
    path = fetch("google-t5/t5-small")
    expected, model = published(path)
    unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    assert load_into(model, path, device="cpu", strict=False) == ([], [unused])
    assert model.lm_head.weight is model.shared.weight
    assert_same(model, expected)


def test_an_encoder_decoder_whose_class_ties_what_the_file_does_not(fetch):
    path = fetch("google/flan-t5-small")
    expected, model = published(path)
    with pytest.raises(FormatError, match=r"ties .*'lm_head.weight'.*different values"):
        load_into(model, path, device="cpu")
    assert all(weight.is_meta for weight in model.parameters())
    model.lm_head.weight = torch.nn.Parameter(torch.empty(model.shared.weight.shape))
    assert load_into(model, path, device="cpu") == ([], [])
    assert_same(model, expected)


def test_a_base_models_file_under_a_head(fetch):
    path = fetch("sentence-transformers/all-MiniLM-L6-v2")
    with torch.device("meta"):
        model = transformers.BertForMaskedLM(transformers.AutoConfig.from_pretrained(path))
    with pytest.raises(FormatError, match=r"prefix 'bert.'.*gpuiofs run"):
        load_into(model, path, device="cpu")
    loaded, expected = load_file(path), transformers.AutoModel.from_pretrained(path).state_dict()
    torch.testing.assert_close({name: loaded[name] for name in expected}, expected, rtol=0, atol=0)
