"""Layers, optimisers and schedules."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import sparsearr as sa

from ...._autodiff.rules import result_array
from ...._interface.types import Array
from ..entries import Call, Group, Sample, call
from ..inputs import Inputs

nn = sa.nn


def _new(kind: Any, *args: Any, **options: Any) -> Sample:
    return lambda on: call(kind, *args, **options)


def _linear(on: Inputs) -> Any:
    return nn.Linear(4, 4, seed=0).to(on.device)


def _method(make: Callable[[], Any], name: str, *args: Any, **options: Any) -> Call:
    """A method that changes its object, which is therefore made anew for each call, and given too."""

    @functools.wraps(getattr(make(), name), updated=())
    def method(*args: Any, **options: Any) -> Any:
        owner = make()
        result = getattr(owner, name)(*args, **options)
        # Only a GPU counts skipped steps in an array.
        return result, {key: value for key, value in vars(owner).items() if key != "_skipped"}

    return call(method, *args, **options)


def _of_linear(name: str, *args: Any) -> Sample:
    return lambda on: _method(lambda: _linear(on), name, *args)


def _built(name: str, on: Inputs) -> Any:
    kind, args, options = _LAYERS[f"nn.{name}"](on)
    return kind(*args, **options).to(on.device)


def _vjp(name: str, on: Inputs) -> Call:
    return _method(lambda: _built(name, on), "vjp", on.tensor())


def _pullback(name: str, on: Inputs) -> Call:
    result, pullback = _built(name, on).vjp(on.tensor())
    return call(pullback, result_array(result))


def _load(on: Inputs) -> Call:
    _linear(on).save(path := on.folder / "layer.safetensors")
    return _method(lambda: _linear(on), "load", path)


def _optimizer(name: str) -> dict[str, Sample]:
    def new(on: Inputs) -> Any:
        return getattr(nn, name)(_linear(on), 0.1)

    def stepped(on: Inputs) -> Any:
        (optimizer := new(on)).step(_linear(on).state())
        return optimizer

    def load(on: Inputs) -> Call:
        stepped(on).save(path := on.folder / "optimizer.safetensors")
        return _method(lambda: new(on), "load", path)

    return {
        f"nn.{name}": lambda on: call(getattr(nn, name), _linear(on), 0.1),
        f"nn.{name}.step": lambda on: _method(lambda: new(on), "step", _linear(on).state()),
        f"nn.{name}.set_state": lambda on: _method(lambda: new(on), "set_state", stepped(on).state()),
        f"nn.{name}.save": lambda on: call(stepped(on).save, on.folder / "saved.safetensors", {"epoch": "1"}),
        f"nn.{name}.load": load,
    }


def _train(x: sa.SparseTensor, grad: Array) -> dict[str, Any]:
    """Adam's `eps` is large, so that it does not magnify the rounding of a small gradient."""
    model = nn.Sequential(
        nn.Linear(8, 8, bias=False, seed=0), nn.BatchNorm(8), nn.GELU(), nn.Dropout(seed=0)
    ).to(x.device)
    for optimizer in nn.SGD(model, 1e-3, momentum=0.9), nn.AdamW(model, 0.1, eps=1.0):
        optimizer.step(nn.clip_grad_norm(model.vjp(x)[1](grad)[1], 10.0)[0])
    return {"state": model.state(), "inference": model.eval()(x)}


def _fused(x: sa.SparseTensor, grad: Array) -> dict[str, Any]:
    """Batch norm with a residual and ReLU in training, and the same as an epilogue in inference.

    The biases hold each ReLU wide open or shut, so that rounding cannot decide a gradient.
    """
    model = nn.ResidualBlock(8, 8, (3,) * x.ndim, seed=0).astype(x.dtype)
    biases = {name: np.tile([50, -50], 4) for name in model.parameters() if name.endswith("bias")}
    y, pullback = model.set_state(biases, partial=True).to(x.device).vjp(x)
    return {"training": y, "gradient": pullback(grad)[0], "inference": model.eval()(x)}


_LAYERS: dict[str, Sample] = {
    "nn.ReLU": _new(nn.ReLU),
    "nn.LeakyReLU": _new(nn.LeakyReLU),
    "nn.ELU": _new(nn.ELU),
    "nn.GELU": _new(nn.GELU),
    "nn.SiLU": _new(nn.SiLU),
    "nn.Sigmoid": _new(nn.Sigmoid),
    "nn.Softmax": _new(nn.Softmax),
    "nn.LogSoftmax": _new(nn.LogSoftmax),
    "nn.Dropout": _new(nn.Dropout, 0.5, seed=0),
    "nn.DenseConv": _new(nn.DenseConv, 4, 2, (3, 3), seed=0),
    "nn.GlobalPool": _new(nn.GlobalPool),
    "nn.BatchNorm": _new(nn.BatchNorm, 4),
    "nn.LayerNorm": _new(nn.LayerNorm, 4),
    "nn.InstanceNorm": _new(nn.InstanceNorm, 4),
    "nn.MaxPool": _new(nn.MaxPool, 2),
    "nn.AvgPool": _new(nn.AvgPool, 2),
    "nn.SumPool": _new(nn.SumPool, 2),
    "nn.Unpool": _new(nn.Unpool, 2),
    "nn.Linear": _new(nn.Linear, 4, 2, seed=0),
    "nn.Conv": _new(nn.Conv, 4, 2, (3, 3), seed=0),
    "nn.ConvTranspose": _new(nn.ConvTranspose, 4, 2, (3, 3), seed=0),
    "nn.ResidualBlock": _new(nn.ResidualBlock, 4, 2, (3, 3), seed=0),
    "nn.UNet": _new(nn.UNet, 4, 2, (2, 2), blocks=1, ndim=2),
    "nn.Sequential": lambda on: call(nn.Sequential, _linear(on), nn.ReLU()),
    "nn.Residual": lambda on: call(nn.Residual, _linear(on), nn.ReLU()),
    "nn.Concat": lambda on: call(nn.Concat, _linear(on), nn.ReLU()),
    "nn.Hourglass": lambda on: call(nn.Hourglass, nn.MaxPool(2), nn.Unpool(2)),
    "nn.Function": lambda on: call(nn.Function, sa.linear, {"weight": on.floats(4, 2)}, halo=0),
}
_WITH_OWN_FORWARD = "BatchNorm", "Conv", "Dropout", "Residual", "Concat", "Hourglass"

GROUPS = [
    Group(
        "layers and optimisers",
        check_only={
            "nn.Sequential, trained": lambda on: call(_train, on.tensor(8), on.rows(8)),
            "nn.ResidualBlock, fused": lambda on: call(_fused, on.tensor(8), on.rows(8)),
        },
        tests_only={
            **_LAYERS,
            **{f"nn.Layer.vjp, {name}": functools.partial(_vjp, name) for name in _WITH_OWN_FORWARD},
            **{
                f"nn.Layer.vjp, {name}'s pullback": functools.partial(_pullback, name)
                for name in _WITH_OWN_FORWARD
            },
            "nn.Layer.set_state": lambda on: _method(lambda: _linear(on), "set_state", _linear(on).state()),
            "nn.Layer.save": lambda on: call(
                _linear(on).save, on.folder / "saved.safetensors", {"epoch": "1"}
            ),
            "nn.Layer.forward": lambda on: call(_linear(on).forward, on.tensor()),
            "nn.Layer.load": _load,
            "nn.Layer.to": _of_linear("to", "cpu"),
            "nn.Layer.astype": _of_linear("astype", np.float64),
            "nn.Layer.train": _of_linear("train"),
            **_optimizer("SGD"),
            **_optimizer("AdamW"),
            "nn.clip_grad_norm": lambda on: call(nn.clip_grad_norm, _linear(on).state(), 1.0),
            "nn.cosine_decay": _new(nn.cosine_decay, 0.1, 10),
            "nn.one_cycle": _new(nn.one_cycle, 0.1, 10),
        },
    ),
]
