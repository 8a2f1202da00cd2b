"""`save` and `load`, with sound files and with damaged ones."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_same_bits
from tests.support.devices import Device
from tests.support.inputs import BFLOAT16, FLOATS, INT32_MAX, INT32_MIN, random_tensor

VERSION_1 = Path(__file__).parents[1] / "data" / "version1.npz"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def sample():
    """What the file of version 1 holds."""
    features = np.array([[1.5, -2], [0, np.inf], [3, 0.25]], BFLOAT16)
    options = {"spatial_shape": (5, 7), "batch_size": 4, "voxel_size": (0.1, 1 / 3), "origin": (-2.5, 6e6)}
    return sa.SparseTensor([[4, 0], [1, 6], [4, 0]], features, [2, 0, 0], **options)


def assert_same(got, want, device=None):
    device = device or Device()
    assert (type(got), got.device) == (type(want), want.device)
    assert (got.spatial_shape, got.batch_size) == (want.spatial_shape, want.batch_size)
    assert_same_bits(np.array([got.voxel_size, got.origin]), np.array([want.voxel_size, want.origin]))
    assert_same_bits(device.sites(got), device.sites(want))
    if isinstance(want, sa.SparseTensor):
        assert_same_bits(device.get(got.features), device.get(want.features))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.npz"


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def altered(path, header=(), compression=zipfile.ZIP_STORED, **changes):
    """The sample with other header values, and other arrays or bytes as members. `None` removes a member."""
    with np.load(VERSION_1) as file:
        members = dict(file)
    members["sparsearr"] = np.array(
        json.dumps(json.loads(members["sparsearr"].item()) | dict(header)).encode()
    )
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, value in (members | changes).items():
            if value is not None:
                archive.writestr(f"{name}.npy", value if isinstance(value, bytes) else npy(value))
    return path


def assert_refused(path, message):
    with pytest.raises(ValueError, match=message) as caught:
        sa.load(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("dtype", [*FLOATS, *"? i1 i2 i4 i8 u1 u2 u4 u8".split()], ids=str)  # noqa: SIM905
def test_each_type_comes_back(path, dtype):
    x = sample().with_features(np.arange(6).reshape(3, 2).astype(dtype))
    sa.save(path, x)
    assert_same(y := sa.load(path), x)
    assert y.features.flags.writeable and y.features.ctypes.data % 64 == 0


def test_tensors_and_grids_come_back(device, path):
    tensors = [
        random_tensor(device, np.random.default_rng(0), dtype=BFLOAT16, voxel_size=0.1 * 3),
        device.tensor(np.zeros((0, 16), int), np.zeros((0, 2)), batch_size=3),
        device.tensor([[INT32_MAX], [INT32_MIN]], [np.nan, -0.0], [INT32_MAX, 0]),
        device.tensor([[0]], np.arange(300_000.0)[None]),  # read in several pieces
    ]
    for value in [*tensors, *[x.grid for x in tensors]]:
        sa.save(str(path), value)
        assert_same(sa.load(path, device=device.label), value, device)
        assert sa.load(path).device == "cpu"
    assert os.listdir(path.parent) == [path.name]


def test_version_1_opens():
    assert_same(sa.load(VERSION_1), sample())


def test_other_byte_orders_and_layouts_open(path):
    bits = sample().features.view(np.uint16)
    altered(path, {"note": 1}, features=np.asfortranarray(bits.astype(">u2")), extra=np.ones(2))
    assert_same(sa.load(path), sample())


def test_foreign_and_newer_files(path):
    for contents in b"x,y,z\n1,2,3\n", npy(np.ones(3)):
        path.write_bytes(contents)
        assert_refused(path, "not a file that sparsearr.save wrote")
    np.savez_compressed(path, coords=np.ones((2, 2)))
    assert_refused(path, "not a file that sparsearr.save wrote")
    assert_refused(altered(path, {"version": 2, "kind": "other"}, coords=None), "version 2.*upgrade")
    assert_refused(altered(path, compression=zipfile.ZIP_DEFLATED), "compressed")
    with pytest.raises(FileNotFoundError):
        sa.load(path.with_name("absent.npz"))


@pytest.mark.parametrize(
    ("header", "members", "message"),
    [
        ({}, {"batch": np.zeros(3, np.int32)}, "duplicate"),
        ({}, {"batch": np.array([-1, 0, 0])}, "batch ids"),
        ({}, {"batch": None}, "batch"),
        ({}, {"coords": np.ones((3, 2))}, "integers"),
        ({}, {"features": np.ones((2, 2), np.uint16)}, "2 rows"),
        ({}, {"features": np.array([None] * 3)}, "type object"),
        ({}, {"sparsearr": np.array(b"[1]")}, "JSON object"),
        ({}, {"sparsearr": np.array(b"[" * 100_000)}, "damaged"),
        ({}, {"sparsearr": np.array(b'{"version": 1, "kind": "grid"}')}, "lacks batch_size"),
        ({"spatial_shape": [4, 7]}, {}, "outside"),
        ({"batch_size": 2}, {}, "batch_size"),
        ({"voxel_size": [0, 1]}, {}, "voxel_size"),
        ({"origin": [float("nan"), 0]}, {}, "origin"),
        ({"version": "1"}, {}, "version"),
        ({"kind": "map"}, {}, "kind"),
        ({"dtype": "float16"}, {}, "uint16"),
    ],
)
def test_broken_invariants_are_refused(path, header, members, message):
    assert_refused(altered(path, header, **members), message)


def test_huge_claims_are_refused(path):
    for shape in (2**40, 2), (2**70, 2), (-3, -2):
        claim = {"descr": "<i4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), claim)
        assert_refused(altered(path, coords=buffer.getvalue() + bytes(24)), "claims the shape")
    with zipfile.ZipFile(altered(path, coords=None), "a") as archive:
        archive.writestr("coords.npy", npy(sample().coords))
        archive.getinfo("coords.npy").file_size = 2**50
    assert_refused(path, "claims .* bytes")


def test_damage_is_refused_or_harmless(path):
    rng, sound, want = np.random.default_rng(0), VERSION_1.read_bytes(), sample()
    for length in [*range(6), *range(6, len(sound), 7), len(sound) - 1]:
        path.write_bytes(sound[:length])
        assert_refused(path, "truncated")
    refused = 0
    for place in range(len(sound)):
        damaged = np.frombuffer(sound, np.uint8).copy()
        places = [place, *rng.integers(0, len(sound), rng.integers(0, 2))]
        damaged[places] ^= rng.integers(1, 256, len(places), np.uint8)
        path.write_bytes(damaged.tobytes())
        try:
            got = sa.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert_same(got, want)  # a zip file has dates and other bytes that mean nothing here
    assert refused > len(sound) / 2


def test_bfloat16_names_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert_refused(VERSION_1, "ml_dtypes")


@pytest.mark.parametrize("step", ["numpy.savez", "os.fsync", "os.replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_loses_nothing_and_leaves_nothing(path, monkeypatch, step, error):
    def fail(*args, **options):
        raise error

    path.write_bytes(b"earlier")
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(step, fail)
        sa.save(path, sample())
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"earlier")


@posix
def test_permissions_and_links_are_as_with_open(path):
    plain, link = path.with_name("plain"), path.with_name("l" * 255)
    plain.touch()
    sa.save(path, sample().grid)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    sa.save(link, sample())
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert_same(sa.load(path), sample())
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(ValueError, match="regular file"):
        sa.save(pipe, sample())


def test_bad_arguments(path):
    for error, message, call in [
        (TypeError, "path comes first", lambda: sa.save(sample(), path)),
        (TypeError, "Grid or a SparseTensor", lambda: sa.save(path, np.ones(3))),
        (TypeError, "path must be", lambda: sa.load(io.BytesIO())),
        (ValueError, "device", lambda: sa.load(VERSION_1, device="gpu")),
        (FileNotFoundError, "inner.npz", lambda: sa.save(path / "inner.npz", sample())),
        (IsADirectoryError, path.parent.name, lambda: sa.save(path.parent, sample())),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert os.listdir(path.parent) == []
