"""Thread counts, several Python threads, and `fork`."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu.runtime import threads
from tests.support.inputs import normal
from tests.support.processes import run_python


def cloud(points=30_000):
    rng = np.random.default_rng(0)
    return sa.voxelize(rng.uniform(0, 1, (points, 3)) * [points / 500, 40, 12], 1, normal(rng, points, 17))[0]


def fingerprints(x):
    """A digest of each result and gradient of a small network."""
    rng = np.random.default_rng(0)
    arrays, y = [x.coords, x.features], x
    for function, shape, options in [
        (sa.conv, (3, 3, 3, 17, 20), {}),
        (sa.batch_norm, (20,), {}),
        (sa.conv, (3, 3, 3, 1, 20), {"groups": 20}),
        (sa.conv, (3, 3, 3, 10, 6), {"groups": 2, "stride": 2, "expand": True}),
        (sa.conv_transpose, (3, 3, 3, 6, 3), {"stride": 2, "onto": x}),
    ]:
        y, pullback = function.vjp(y, normal(rng, *shape), normal(rng, shape[-1]), **options)
        arrays += [y.coords, y.features, *pullback(sa.relu(y).features)]
    return [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]


def test_the_same_bits_at_any_thread_count(set_threads):
    results = []
    for count in (1, 2, 5):
        set_threads(count)
        assert sa.get_num_threads() == count
        results.append(fingerprints(cloud()))
    assert results[0] == results[1] == results[2]
    assert any(thread.name.startswith("sparsearr") for thread in threading.enumerate())


def test_several_python_threads_share_one_new_grid(set_threads):
    set_threads(2)
    want, start = fingerprints(cloud(5000)), threading.Barrier(4)

    def work(x):
        start.wait()
        return fingerprints(x)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            assert list(pool.map(work, [cloud(5000)] * 4)) == [want] * 4


def test_each_thread_makes_its_own_scratch_once():
    own, meeting = threads.per_thread(list), threading.Barrier(3)

    def twice(_):
        meeting.wait()
        return own(), own()

    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(twice, range(3)))
    assert all(first is second for first, second in made)
    assert len({id(first) for first, _ in made}) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_fork_after_use_and_during_it():
    fingerprints(cloud(5000))  # fills the disk cache
    statuses = run_python("""
        import os, signal, threading
        import sparsearr as sa
        from tests.cpu.test_threads import cloud, fingerprints

        sa.set_num_threads(3)
        x, done = cloud(5000), threading.Event()
        want = fingerprints(x)

        def keep_busy():
            while not done.is_set():
                x.grid.clear_cache()
                fingerprints(x)

        for attempt in range(4):
            if attempt == 1:
                threading.Thread(target=keep_busy).start()
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(fingerprints(x) != want or threading.active_count() == 1)
            print(os.waitpid(child, 0)[1], flush=True)
        done.set()
    """)
    assert statuses.split() == ["0"] * 4


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)]
)
def test_a_bad_count_changes_nothing(set_threads, count, error):
    set_threads(3)
    with pytest.raises(error, match="threads"):
        set_threads(count)
    assert sa.get_num_threads() == 3


def test_the_count_comes_from_the_environment(monkeypatch):
    monkeypatch.setattr(threads, "_count", None)
    monkeypatch.setenv("SPARSEARR_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="SPARSEARR_NUM_THREADS"):
        sa.get_num_threads()
    monkeypatch.setenv("SPARSEARR_NUM_THREADS", "7")
    assert sa.get_num_threads() == 7


@pytest.mark.parametrize(
    ("files", "want"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "2000000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_the_default_respects_affinity_and_quota(monkeypatch, tmp_path, files, want):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._usable_cpus(tmp_path) == want
