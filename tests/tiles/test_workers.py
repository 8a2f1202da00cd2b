"""`map_tiles` on threads, processes and a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_same_bits
from tests.support.surveys import SIZE, cloud, merged, network, survey, tiled


class Logged:
    """The network. It logs each unpickling and each tile, and the worker that meets `fatal` lines dies."""

    def __init__(self, log, fatal=None):
        self.net, self.log, self.fatal = network(), log, fatal

    def __setstate__(self, state):
        vars(self).update(state)
        self.write("unpickled")

    def write(self, event):
        with open(self.log, "a") as file:
            file.write(f"{event} {os.getpid()} {sa.get_num_threads()}\n")

    def events(self, event):
        lines = [line.split() for line in Path(self.log).read_text().splitlines()]
        return [(int(pid), int(threads)) for name, pid, threads in lines if name == event]

    def __call__(self, x):
        self.write("tile")
        if self.fatal and len(self.events("tile")) >= self.fatal:
            try:
                os.mkdir(f"{self.log}.killed")  # only one worker can
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return self.net(x)


def on_array(fn, **options):
    return sa.map_tiles(fn, cloud()[0], SIZE, cloud()[1], tile=32, halo=network().halo, align=4, **options)


def test_threads_share_the_cpus(tmp_path, set_threads):
    set_threads(6)
    fn = Logged(tmp_path / "log")
    with ThreadPoolExecutor(3) as executor:
        assert_same_bits(on_array(fn, executor=executor), on_array(network()))
        assert executor.submit(sa.get_num_threads).result() == 6
    assert {threads for _, threads in fn.events("tile")} == {2}


def test_processes_get_the_model_once(tmp_path, set_threads):
    set_threads(2)
    files, fn = survey(tmp_path)[0], Logged(tmp_path / "log")
    want = merged(tiled(files, tmp_path / "here"))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_same_bits(merged(tiled(files, tmp_path / "out", fn, executor=executor)), want)
        assert sorted(fn.events("unpickled")) == sorted(set(fn.events("tile")))
        assert {threads for _, threads in fn.events("tile")} == {1}
        net = network()
        assert_same_bits(on_array(lambda x: net(x), executor=executor), on_array(net))
        lock = threading.Lock()
        with pytest.raises(TypeError, match="must pickle"):
            on_array(lambda x: lock, executor=executor)
        with pytest.raises(RuntimeError, match=r"tile \(.*failed: BrokenProcessPool"):
            tiled(files, tmp_path / "crash", Logged(tmp_path / "other", fatal=6), executor=executor)
    assert_same_bits(merged(tiled(files, tmp_path / "crash", Logged(tmp_path / "log"))), want)


class Remote(Executor):
    """A worker that shares no files, and whose results count as in flight until they are asked for."""

    def __init__(self, folder):
        self.folder, self.flying, self.most = folder, 0, 0

    def submit(self, call):
        for path in self.folder.glob("sparsearr-*/*"):
            path.unlink()
        future, self.flying = Future(), self.flying + 1
        self.most = max(self.most, self.flying)
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

        def exception(ask=future.exception):
            self.flying -= 1
            return ask()

        future.exception = exception
        return future


def test_any_executor_with_a_bounded_number_in_flight(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    executor, fn = Remote(tmp_path), Logged(tmp_path / "log")
    assert_same_bits(on_array(fn, executor=executor, in_flight=3), on_array(network()))
    assert (executor.most, len(fn.events("unpickled"))) == (3, 1)


@pytest.mark.parametrize("in_flight", [1, 50])
def test_an_executor_that_is_shut_down_says_so_and_the_work_is_kept(tmp_path, in_flight):
    files, calls = survey(tmp_path)[0][:1], []

    def fn(x):
        calls.append(len(x))
        if len(calls) == 1:
            time.sleep(0.1)  # for the other tiles to be queued
            executor.shutdown(wait=False, cancel_futures=True)
        return x

    with ThreadPoolExecutor(1) as executor, pytest.raises(CancelledError, match="Finished work is kept in"):
        tiled(files, tmp_path / "out", fn, executor=executor, in_flight=in_flight)
    assert len(calls) == 1
    got, tiles = merged(tiled(files, tmp_path / "out", fn)), len(calls)
    assert_same_bits(got, merged(tiled(files, tmp_path / "fresh", fn)))
    assert len(calls) == 2 * tiles


class Stalled:
    """A tile that says that it has begun, and waits until that is taken back."""

    def __init__(self, flag):
        self.flag = flag

    def __call__(self, x):
        self.flag.touch()
        while self.flag.exists():
            time.sleep(0.01)
        return x


def close_at_first_tile(client, flag):
    while not flag.exists():
        time.sleep(0.01)
    client.close()
    flag.unlink()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    files, fn = survey(tmp_path)[0], Logged(tmp_path / "log", fatal=6)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        got = merged(tiled(files, tmp_path / "out", fn, executor=client))
        assert_same_bits(on_array(network(), executor=client), on_array(network()))
        with pytest.raises(CancelledError, match=r"cancelled a task.*Finished work is kept"):
            closer = threading.Thread(
                target=close_at_first_tile, args=[client, tmp_path / "begun"], daemon=True
            )
            closer.start()
            tiled(files, tmp_path / "closed", Stalled(tmp_path / "begun"), executor=client, in_flight=1)
        closer.join()
        with pytest.raises(CancelledError, match=r"has been closed.*Finished work is kept"):
            tiled(files, tmp_path / "closed", sa.relu, executor=client)
    assert (tmp_path / "log.killed").exists()
    assert_same_bits(got, merged(tiled(files, tmp_path / "here")))
    workers = [pid for pid, _ in fn.events("unpickled")]
    assert len(workers) == len(set(workers)) >= 2 and os.getpid() not in workers
    assert np.unique([threads for _, threads in fn.events("tile")]).tolist() == [1]
