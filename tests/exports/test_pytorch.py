"""Fresh exports from both of PyTorch's exporters, against PyTorch itself."""

import numpy as np
import pytest
from support.onnx_models import assert_same, golden

import nncore

torch = pytest.importorskip("torch", reason="`tox -e exports` installs it")
nn, functional = torch.nn, torch.nn.functional


class Cnn(nn.Module):
    shape, open_axes = (2, 3, 32, 32), (0,)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Hardswish(), nn.Conv2d(16, 16, 1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten(), nn.Dropout(), nn.Linear(256, 10))

    def forward(self, x):
        x = self.stem(x)
        x = x + self.block(x) * self.gate(x)
        shuffled = x.view(x.shape[0], 2, 8, *x.shape[2:]).transpose(1, 2).reshape(x.shape)
        return self.head(shuffled).log_softmax(-1)


class Unet(nn.Module):
    shape, open_axes = (2, 3, 16, 24), (0, 2, 3)

    def __init__(self):
        super().__init__()
        self.near = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU())
        self.far = nn.Sequential(nn.Conv2d(8, 8, 2, 2), nn.InstanceNorm2d(8, affine=True), nn.PReLU(8))
        self.up, self.last = nn.ConvTranspose2d(8, 4, 4, 2, 1), nn.Conv2d(22, 2, 1)

    def forward(self, x):
        far = self.far(self.near(x))
        ups = [functional.interpolate(far, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        return self.last(torch.cat([self.up(far), functional.pixel_shuffle(far, 2), *ups], 1)).sigmoid()


class Lstm(nn.Module):
    shape, open_axes = (2, 12, 8), (0,)

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.gru, self.head = nn.GRU(32, 12, batch_first=True), nn.Linear(12, 5)

    def forward(self, x):
        return self.head(self.gru(self.lstm(x)[0])[0][:, -1])


class Transformer(nn.Module):
    shape, open_axes = (2, 10), (0, 1)

    def __init__(self):
        super().__init__()
        self.words, self.places, self.mixer = nn.Embedding(50, 32), nn.Embedding(64, 32), nn.Linear(32, 96)
        self.norm = nn.LayerNorm(32)
        self.feed = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, tokens):
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1]))
        heads = [part.unflatten(-1, (4, 8)).transpose(1, 2) for part in self.mixer(self.norm(x)).chunk(3, -1)]
        x = x + functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return functional.normalize((x + self.feed(x)).mean(1))


class StockTransformer(nn.Module):
    shape, open_axes = (2, 10, 32), ()

    def __init__(self):
        super().__init__()
        self.model = nn.Transformer(32, 4, 1, 1, 64, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        return self.model(x, x[:, :6], tgt_mask=nn.Transformer.generate_square_subsequent_mask(6), tgt_is_causal=True)


class Selector(nn.Module):
    """A detector's tail, whose result has as many rows as pass."""

    shape, open_axes = (20, 6), ()

    def forward(self, x):
        scores, classes = x[:, 4:].max(1)
        keep = scores > 0.5
        return torch.cat([x[keep][:, :4].clamp(-1, 1), classes[keep, None].float()], 1)


def sample(kind, shape):
    return torch.randint(50, shape) if kind is Transformer else torch.randn(shape)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("kind", [Cnn, Unet, Lstm, Transformer, StockTransformer, Selector])
def test_export(kind, dynamo, tmp_path):
    torch.manual_seed(0)
    module, path = kind().eval(), tmp_path / "model.onnx"
    names = {axis: f"size{axis}" for axis in kind.open_axes}
    opening = {"dynamic_shapes": (names,)} if dynamo else {"dynamic_axes": {"x": names}}
    torch.onnx.export(module, (sample(kind, kind.shape),), path, input_names=["x"], dynamo=dynamo, **opening)
    session = nncore.Session(path)
    for shape in kind.shape, [size + 2 * (axis in kind.open_axes) for axis, size in enumerate(kind.shape)]:
        x = sample(kind, shape)
        want = [np.asarray(module(x).detach())]
        assert_same(golden(path, x.numpy()), want, atol=1e-4)
        assert_same(session.run(x.numpy()), want, atol=1e-4)


class Decoder(nn.Module):
    """One step of a language model, with rotary positions and a cache that grows."""

    def __init__(self):
        super().__init__()
        self.words, self.mixer = nn.Embedding(50, 32), nn.Linear(32, 64)

    def forward(self, token, keys, values):
        angles = torch.arange(keys.shape[2], keys.shape[2] + 1)[:, None] / 100 ** (torch.arange(8) % 4 / 4)
        parts = self.mixer(self.words(token)).view(1, 8, 1, 8).split([4, 2, 2], 1)
        query, key = (x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin() for x in parts[:2])
        cache = torch.cat([keys, key], 2), torch.cat([values, parts[2]], 2)
        mixed = functional.scaled_dot_product_attention(query, *(x.repeat_interleave(2, 1) for x in cache))
        return functional.linear(mixed.flatten(1), self.words.weight), *cache


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_a_decoder_from_an_empty_cache(dynamo, tmp_path):
    torch.manual_seed(0)
    module, path, past = Decoder().eval(), tmp_path / "model.onnx", {2: "past"}
    example = torch.tensor([7]), torch.randn(1, 2, 5, 8), torch.randn(1, 2, 5, 8)
    opening = {"dynamic_shapes": (None, past, past)} if dynamo else {"dynamic_axes": {"keys": past, "values": past}}
    torch.onnx.export(module, example, path, input_names=["token", "keys", "values"], dynamo=dynamo, **opening)
    session, cache = nncore.Session(path), [np.zeros((1, 2, 0, 8), np.float32)] * 2
    for token in np.array([[3], [41], [9]]):
        want = [x.detach().numpy() for x in module(*map(torch.tensor, (token, *cache)))]
        got = session.run(token, *cache)
        assert_same(got, want, atol=1e-4)
        cache = got[1:]
