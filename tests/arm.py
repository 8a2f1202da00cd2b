"""`make test-arm`: tests on an emulated 64-bit Arm CPU. They show that NEON code is right, not its speed.

It needs Debian or Ubuntu with a source of arm64 packages, and no root. QEMU, Python and the wheels are
unpacked into the user's cache folder, which all checkouts share. Arguments go to pytest in place of the
sample: the tests marked `simd`, and from each other file one that is marked `kernels`.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparsearr-arm")
TEST_LIBRARIES = ["pytest", "hypothesis", "ml_dtypes", "scikit-image", "scikit-learn", "trimesh"]
SAMPLE = ["-p", "tests.arm", "tests/core", "tests/cpu/test_arrays.py", "tests/ops"]


def pytest_collection_modifyitems(items):
    """Choose the sample. Emulated compiling is slow, so it keeps to the float32 kernels where it can."""
    functions, files = {}, set()
    for item in items:
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        if device in (None, "cpu") and "cupy" not in item.fixturenames:
            functions.setdefault((item.path, item.originalname), []).append(item)
    items.clear()
    for mark in "simd", "kernels":
        for (path, _), cases in functions.items():
            if cases[0].get_closest_marker(mark) and (mark == "simd" or path not in files):
                files.add(path)
                usual = [case for case in cases if not re.search("float16|float64", case.name)] or cases[:1]
                items += usual if mark == "simd" else [usual[len(usual) // 2]]


def unpack_debs(target, architecture, *packages):
    """Unpack packages and all that they depend on. APT gets a state of its own, so the system's is kept."""
    if target.exists():
        return
    print(f"Fetching {', '.join(packages)} for {architecture}", flush=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        work = Path(name)
        for part in "lists", "archives":
            (work / part / "partial").mkdir(parents=True)
        (work / "status").touch()
        options = {
            "APT::Architecture": architecture,
            "APT::Architectures::": architecture,
            "Dir::State": work,
            "Dir::State::status": work / "status",
            "Dir::Cache": work,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
        for deb in work.glob("archives/*.deb"):
            subprocess.run(["dpkg", "-x", deb, work / "root"], check=True)
        (work / "root").rename(target)


def install_wheels(target, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted, stamp = [*project["dependencies"], *TEST_LIBRARIES], target / "requirements.txt"
    if stamp.exists() and stamp.read_text().splitlines() == wanted:
        return
    print("Fetching the aarch64 wheels", flush=True)
    options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--upgrade", "--only-binary=:all:"]
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "2014")]
    pip = [sys.executable, "-m", "pip", "install", f"--target={target}", f"--python-version={version}"]
    subprocess.run([*pip, *options, *platforms, *wanted], check=True)
    stamp.write_text("\n".join(wanted))


def main(arguments):
    FOLDER.mkdir(parents=True, exist_ok=True)
    host = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    qemu, system, wheels = FOLDER / "qemu", FOLDER / "system", FOLDER / "wheels"
    unpack_debs(qemu, host, "qemu-user-static")
    unpack_debs(system, "arm64", "python3", "libstdc++6", "zlib1g")
    python = (system / "usr/bin/python3").resolve()
    install_wheels(wheels, python.name.removeprefix("python"))

    # Tests start `sys.executable`, so that must be a program which this machine can run.
    launcher = FOLDER / "python"
    emulate = [
        qemu / "usr/bin/qemu-aarch64-static",
        "-cpu",
        "neoverse-n1",
        "-L",
        system,
        "-0",
        launcher,
        python,
    ]
    variables = {"PYTHONHOME": system / "usr", "PYTHONPATH": wheels}
    settings = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    launcher.write_text(
        f'#!/bin/sh\n{" ".join(settings)}:$PYTHONPATH exec {shlex.join(map(str, emulate))} "$@"\n'
    )
    launcher.chmod(0o755)

    code = """if True:
        import platform, sys, pytest
        from sparsearr.cpu.runtime.target import target

        assert target().name == "NEON", target()
        print("Compiling for", target().name, "on", platform.machine(), flush=True)
        sys.exit(pytest.main(["-m", "not cuda and not emulated", *sys.argv[1:]]))
        """
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(FOLDER / "kernels")}
    return subprocess.run(
        [launcher, "-c", code, *(arguments or SAMPLE)], cwd=ROOT, env=environment
    ).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
