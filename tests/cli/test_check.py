"""`python -m sparsearr check`, and the demo on another device."""

import re
import sys

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.__main__ import main
from sparsearr._cli.check import cases, system
from sparsearr._cli.check.entries import call
from sparsearr._cli.demo import net
from sparsearr._core import backends
from sparsearr.cuda.runtime import gpu
from tests import emulator
from tests.support import nvrtc
from tests.support.devices import DEVICES

on_gpus = pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)


def use_cases(monkeypatch, chosen):
    monkeypatch.setattr(cases, "all_cases", lambda: chosen)


@pytest.fixture
def card(device, monkeypatch):
    if device.name == "emulated":
        monkeypatch.setattr(cases, "SITES", 140)
        use_cases(monkeypatch, [case._replace(size=1) for case in cases.all_cases()])
    return device


@pytest.fixture
def emulated(cupy, monkeypatch):
    monkeypatch.setattr(cases, "SITES", 40)


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setattr(gpu, "_library", None)
    monkeypatch.setitem(sys.modules, "cupy", None)


def check(capsys, *options):
    status = main(["check", *options])
    return status, capsys.readouterr().out


@on_gpus
def test_every_operation_passes(card, capsys):
    with emulator.counting() as seen:
        status, out = check(capsys, "--device", card.label)
    assert status == 0, out
    if card.name == "emulated":
        unused = {kernel.name for kernel in nvrtc.kernels()} - {name.split("<")[0] for name in seen.launches}
        # These need the sizes that a card gets.
        assert unused == {"mask_keys", "suppress_later"}
    assert re.findall(rf"^{card.label}: (.*?) +ok ", out, re.M) == [case.name for case in cases.all_cases()]
    assert re.search(rf"^{card.label}: .*, sm_\d+, \d+ multiprocessors", out, re.M)
    assert out.endswith(f"{1 + len(cases.all_cases())} passed, 0 failed.\n")
    assert "unknown" not in out


def one_value_off(result, count):
    result[3, 1] = 100


def a_nan(result, count):
    result[3, 1] = np.nan


def drift(result, count):
    result[0, 0] = count * 1e-9


def only_on_the_default_stream(result, count):
    result[0, 0] = 1e-9 * (gpu.cupy().cuda.get_current_stream() in emulator.state.DEFAULT_STREAMS)


def crash(result, count):
    raise RuntimeError("the card fell out")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (one_value_off, r"has 1 of 800 values wrong, first at \[3, 1\]: 100 for"),
        (a_nan, r"has 1 of 800 values wrong, first at \[3, 1\]: nan for"),
        (drift, "the bits of relu.features change from run to run"),
        (only_on_the_default_stream, "the bits of relu.features change on another stream"),
        (crash, r"RuntimeError at test_check.py:\d+\n    the card fell out"),
    ],
)
def test_a_planted_fault_is_reported_when_emulated(emulated, monkeypatch, capsys, spoil, message):
    def activate(on):
        x = on.tensor(20)
        x.features[0, 0] = 0
        return call(lambda: sa.relu(x))

    activations, calls = backends.named("cuda").activations, []
    real = activations.relu

    def spoiled(rows):
        calls.append(result := real(rows))
        spoil(result, len(calls))
        return result

    monkeypatch.setattr(activations, "relu", spoiled)
    use_cases(monkeypatch, [cases.Case("relu", {"relu": activate}), *cases.matching("hash table")])
    status, out = check(capsys)
    assert status == 1
    assert re.search(rf"cuda:0: relu +FAILED .*{message}", out), out
    assert re.search("cuda:0: hash table +ok", out)
    assert out.endswith("2 passed, 1 failed.\n")


def test_a_wrong_index_is_reported_when_emulated(emulated, monkeypatch, capsys):
    hashing = backends.named("cuda").hashing
    real = hashing.lookup
    monkeypatch.setattr(hashing, "lookup", lambda *args: real(*args) + 1)
    status, out = check(capsys, "--only", "hash table")
    assert status == 1
    assert re.search("hash table +FAILED +HashTable.lookup, wide keys has 40 of 40 values wrong", out)


def test_a_long_name_keeps_clear_of_its_status(emulated, monkeypatch, capsys):
    idle = [cases.Case(name, {"idle": lambda on: call(list)}) for name in ("short", "long" * 20)]
    use_cases(monkeypatch, idle)
    columns = [len(start) for start in re.findall(r"^(c\S+: .*  )ok ", check(capsys)[1], re.M)]
    assert columns == [90] * 3


def test_a_wrong_cpu_is_reported(monkeypatch, capsys):
    conv = backends.CPU.conv
    real = conv.weight_gradient
    monkeypatch.setattr(conv, "weight_gradient", lambda *args, **options: real(*args, **options)[::-1].copy())
    status, out = check(capsys, "--device", "cpu")
    assert status == 1
    assert re.search("beside NumPy +FAILED +d_weight", out)


@pytest.mark.parametrize(("options", "expected"), [((), 0), (("--device", "cuda"), 1)])
def test_without_cupy_it_names_the_extra_and_checks_the_cpu(no_cupy, capsys, options, expected):
    status, out = check(capsys, *options)
    assert status == expected
    assert "[cuda12] or [cuda13]" in out
    assert f"numpy {np.__version__}" in out
    assert out.endswith("1 passed, 0 failed. No GPU was checked.\n")


@pytest.mark.skipif(bool(nvrtc.missing()), reason=str(nvrtc.missing()))
def test_the_real_cupy_tells_its_cuda_versions(capsys):
    pattern = r"CuPy \S+ \(cupy\S*\), CUDA runtime \d+\.\d+, NVRTC \d+\.\d+, driver for CUDA (none|\d+\.\d+)"
    assert re.fullmatch(pattern, system.cuda_versions())
    if DEVICES["cuda"]().missing():
        assert "nvidia-smi lists one" in check(capsys)[1]


RELEASED_NAMES = """hash table; unique; grid; voxelize by mean, bfloat16; voxelize by max; voxelize by mode;
    groups of points; pooling, float16; sets of sites; dense volumes; batches; interpolate and splat;
    deformable sampling, float16; deformable conv; CSR matrices and graphs; correlate and label;
    map on the same sites; map with a stride; map, transposed; map of far-flung sites; conv 32 to 64, tf32;
    conv 3 to 21, float16; conv 96 to 128, float16; conv on many sites, tf32; conv with a stride, float16;
    conv in groups, float16; conv, depthwise, float16; conv, transposed, float16; conv by a table;
    dense conv, float16; dense conv, transposed; batch norm and relu, float64; row by row layers, float16;
    arithmetic, bfloat16; layers and optimisers; curves; detection; sorting, float64"""


def test_only_takes_the_released_names_and_those_of_functions():
    assert [name for name in RELEASED_NAMES.split(";") if not cases.matching(name.strip())] == []
    found = {case.name: list(case.entries) for case in cases.matching("avg_pool")}
    assert found == {"pooling, float32": ["avg_pool"], "pooling, float16": ["avg_pool"]}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["check", "--only", "teleport"], "no operation's name holds 'teleport'"),
        (["check", "--device", "gpu"], 'device must be "cpu", "cuda"'),
        (["demo", "--device", "cuda"], "[cuda12] or [cuda13]"),
    ],
)
def test_a_bad_option_gets_one_line(no_cupy, capsys, arguments, reason):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line


@on_gpus
def test_the_demo_runs_on_a_gpu(card, tmp_path, capsys, monkeypatch):
    down, up = (
        sa.nn.Conv(32, 32, 2, stride=2, bias=False),
        sa.nn.ConvTranspose(32, 32, 2, stride=2, bias=False),
    )
    trip = sa.nn.Hourglass(down, sa.nn.BatchNorm(32), sa.nn.ReLU(), up)
    small = sa.nn.Sequential(sa.nn.Conv(3, 32, bias=False), trip).eval()
    monkeypatch.setattr(net, "net", lambda: small)  # Net is slow to emulate
    np.save(tmp_path / "cloud.npy", np.indices((4, 4, 4)).reshape(3, -1).T * 0.1 + 0.05)
    assert main(["demo", str(tmp_path / "cloud.npy"), "--device", card.label]) == 0
    out = capsys.readouterr().out
    assert f"on {card.label}" in out
    assert [int(line.split()[-5]) for line in out.splitlines()[-4:-1]] == [64, 8, 64]
