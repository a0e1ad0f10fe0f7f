"""Runs on `dask scheduler` and `dask worker` processes, each in a folder of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import distributed
import pytest
from coffea.processor import ProcessorABC
from processes import SCRIPTS, free_port, listens, saved, started, sums, until
from samples import GLUINO, HEAVY_GLUINO, ROOT

from coffea_recast.cli.main import main
from coffea_recast.processors import Cutflow, Needs, Tally, process, read_inputs, start_workers
from coffea_recast.processors.rpv import RPV_SEARCH, RpvProcessor
from coffea_recast.recast.scanning import Scan
from coffea_recast.recast.statistics import Statistics
from coffea_recast.taggers import InputError

KILLS = range(int(os.environ.get("KILLS", "1")))


class Cluster:
    def __init__(self, stack, folders):
        self.stack, self.folders, port = stack, folders, free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start("scheduler", "--port", port)
        until(lambda: listens(port))

    def start(self, *words, **options):
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = started(
            SCRIPTS / "dask", *words, *local, cwd=self.folders.mktemp("dask"), **options
        )
        return self.stack.enter_context(command)

    def add_worker(self, *words, **options):
        with distributed.Client(self.address) as client:
            before = set(client.nthreads())
            worker = self.start(
                "worker", self.address, "--no-nanny", "--nthreads", 1, *words, **options
            )
            until(lambda: set(client.nthreads()) - before)
        return worker

    def driver(self, out, *words):
        options = "--scheduler", self.address, "--out", out, "--no-taggers", "--chunksize", 35
        command = sys.executable, ROOT / "run_dask.py", GLUINO, *options, *words
        return started(*command, stderr=subprocess.PIPE)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        one = Cluster(stack, tmp_path_factory)
        unset = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
        one.add_worker("--name", "with card", "--resources", "GPU=1", env=unset)
        yield one


@pytest.fixture
def doomed(tmp_path_factory):
    """A cluster whose scheduler no other test needs."""
    with contextlib.ExitStack() as stack:
        one = Cluster(stack, tmp_path_factory)
        one.add_worker()
        yield one


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    assert main(["run", str(GLUINO), "--search", "rpv", "--no-taggers", "--out", str(out)]) == 0
    return sums(out)


@pytest.mark.parametrize("seed", KILLS)
def test_a_cluster_agrees_with_a_local_run_though_a_worker_is_killed(
    tmp_path, cluster, expected, seed
):
    victim = cluster.add_worker()
    with cluster.driver(tmp_path) as driver:
        until(lambda: len(saved(tmp_path)) > (3 + 7 * seed) % 10)  # of 12 chunks
        victim.kill()
        assert (driver.communicate()[1], driver.returncode) == ("", 0)
    assert sums(tmp_path) == expected


def test_any_client_sends_gpu_work_to_gpu_workers_whose_threads_are_capped(cluster):
    class Whereabouts(ProcessorABC):
        wants_gpu = True

        def needs(self, _role):
            return Needs()

        def process(self, events):
            import numpy as np

            place = f"{distributed.get_worker().name}, {os.environ['TF_NUM_INTRAOP_THREADS']}"
            ones = np.ones(len(events))
            return {"signal": Tally(Cutflow.fill(ones, {"all": ones}), {}, (), frozenset([place]))}

    other = cluster.add_worker()
    with distributed.Client(cluster.address) as client:
        with start_workers(scheduler=client) as workers:
            (result,) = process(read_inputs(HEAVY_GLUINO), Whereabouts(), workers, chunksize=30)
        assert (workers.count, client.status) == (2, "running")
    other.kill()
    assert (result.tally.devices, result.tally.cutflow.events[0]) == ({"with card, 1"}, 300)


def test_a_worker_of_another_version_is_named_before_any_work(tmp_path, cluster):
    ignored = shutil.ignore_patterns("__pycache__", "models", "backgrounds")
    package = shutil.copytree(
        ROOT / "src" / "coffea_recast", tmp_path / "coffea_recast", ignore=ignored
    )
    with (package / "processors" / "rpv.py").open("a") as file:
        file.write("# edited\n")
    other = cluster.add_worker(env=os.environ | {"PYTHONPATH": str(tmp_path)})
    message = r"the worker tcp://127.0.0.1:\d+ has coffea-recast .*, and the driver"
    with pytest.raises(InputError, match=message), start_workers(scheduler=cluster.address):
        pass
    other.kill()


@pytest.mark.slow
def test_a_task_that_kills_every_worker_is_named(doomed):
    def fatal(_item):
        os._exit(1)

    for _ in range(3):
        doomed.add_worker()
    with (
        pytest.raises(InputError, match=r"workers died .* during the big chunk"),
        start_workers(scheduler=doomed.address) as workers,
    ):
        list(workers.results(fatal, ["the big chunk"], seconds=1))


def says_only_that_the_scheduler_has_gone(driver):
    error = driver.communicate(timeout=90)[1]
    assert "the dask scheduler has gone" in error
    assert len(error.splitlines()) == 1, error


def test_a_scheduler_that_vanishes_with_the_last_result_leaves_nobody_waiting(tmp_path, doomed):
    def kill_when_asked_for_a_result(scheduler, dask_worker):
        dask_worker.handlers["get_data"] = lambda **_: os.kill(scheduler, signal.SIGKILL)

    with distributed.Client(doomed.address) as client:
        client.run(kill_when_asked_for_a_result, doomed.scheduler.pid)
    with doomed.driver(tmp_path) as driver:
        says_only_that_the_scheduler_has_gone(driver)


def test_plain_futures_say_so_too(doomed):
    def kill_and_wait(workers):
        future = workers.futures().submit(time.sleep, 60)
        doomed.scheduler.kill()
        future.result(timeout=60)

    with (
        pytest.raises(ConnectionError, match="the dask scheduler has gone"),
        start_workers(scheduler=doomed.address) as workers,
    ):
        kill_and_wait(workers)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["connecting", "closed"])
def test_a_scan_does_not_take_a_vanished_scheduler_for_a_failed_point(tmp_path, doomed, status):
    def kill_after_a_point(_line):
        doomed.scheduler.kill()
        until(lambda: client.status in (status, "closed"))
        time.sleep(1)  # so that the client gives up in the middle of the next point's first call

    masses = ({"gluino_mass": mass, "neutralino_mass": 100} for mass in (1500, 1600))
    path = tmp_path / "plane.json"
    path.write_text(
        json.dumps({str(m["gluino_mass"]): {"files": str(GLUINO), "metadata": m} for m in masses})
    )
    with (
        distributed.Client(doomed.address, timeout=3) as client,
        pytest.raises(ConnectionError, match="the dask scheduler has gone"),
        start_workers(scheduler=client) as workers,
    ):
        Scan(
            tmp_path / "scan",
            RpvProcessor(taggers=False),
            RPV_SEARCH,
            Statistics(),
            workers,
            log=kill_after_a_point,
        ).run(read_inputs([path]))
    assert (tmp_path / "scan" / "points" / "1500" / "summary.json").exists()
    assert not (tmp_path / "scan" / "scan.json").exists()


def test_a_vanished_scheduler_gives_one_line_and_keeps_the_finished_chunks(
    tmp_path, doomed, expected
):
    with doomed.driver(tmp_path) as driver:
        until(lambda: len(saved(tmp_path)) > 2)
        doomed.scheduler.kill()
        says_only_that_the_scheduler_has_gone(driver)
    kept = saved(tmp_path)
    assert (
        main(["run", str(GLUINO), "--search", "rpv", "--no-taggers", "--out", str(tmp_path)]) == 0
    )
    assert kept.items() < saved(tmp_path).items()
    assert sums(tmp_path) == expected
    assert json.loads((tmp_path / "summary.json").read_text())["datasets"]["signal"]["lost"] == []
