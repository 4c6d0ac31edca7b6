"""Where a study's work runs: local processes or a Dask cluster, behind one `Executor`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from jfm_rt.errors import BadInput, JfmError, require_extra

CONNECT_TIMEOUT_S = 10
AGAIN = "Finished runs are kept: run the same command again"
# One core each; and glibc keeps freed tensors instead of faulting their pages in again, a fifth of a step.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


@contextmanager
def local_processes(workers: int | None = None) -> Iterator[Executor]:
    """By default one for each core. They end with the block, or with this process."""
    added = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)
    try:
        yield pool
    except BrokenProcessPool as error:
        raise JfmError(f"A worker was killed, perhaps for memory. {AGAIN}, with fewer --workers.") from error
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """Data and models travel through the scheduler, which gives a lost worker's run to another."""
    require_extra("cluster", "distributed")
    from distributed import Client, KilledWorker

    connect: Any = Client
    try:
        client = connect(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or leave out --scheduler to work on this machine."
        ) from error
    try:
        yield client.get_executor(pure=False)
    except (KilledWorker, CancelledError) as error:
        raise JfmError(f"The cluster gave up a run ({error!r}). {AGAIN}, once it is healthy.") from error
    except ModuleNotFoundError as error:
        raise JfmError(
            f"A worker lacks {error.name}. Install jfm-rt[train,cluster] on every node."
        ) from error
    finally:
        client.close()


def _follow_parent() -> None:
    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=wait, daemon=True).start()
