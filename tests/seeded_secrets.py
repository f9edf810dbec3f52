"""Repeatable secrets, so that a test of masks, noise or rounding gives the same result in every run.

Each test and each wider fixture has its own, and none comes twice. Other processes keep the system's.
torch's generator is seeded too, since it gives a test's own modules their first weights.
Set VFL_TEST_SEED to try others.
"""

import hashlib
import itertools
import os
import secrets
import threading
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

_SYSTEMS, _SUBMIT, _PROCESS = secrets.token_bytes, ThreadPoolExecutor.submit, os.getpid()
_drawn, _task = defaultdict(itertools.count), threading.local()


def _within(label):
    def draw():
        """The next seed of a party's thread, or of a worker's task, whichever worker runs it."""
        source = label, getattr(_task, "seed", threading.current_thread().name)
        return hashlib.shake_256(
            repr((os.environ.get("VFL_TEST_SEED"), source, next(_drawn[source]))).encode()
        )

    def token_bytes(size=None):
        return draw().digest(size or 32) if os.getpid() == _PROCESS else _SYSTEMS(size)

    def submit(pool, function, /, *arguments, **keywords):
        def task(seed):
            _task.seed = seed
            return function(*arguments, **keywords)

        return _SUBMIT(pool, task, draw().digest(16))

    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            zlib.crc32(repr((os.environ.get("VFL_TEST_SEED"), label)).encode())
        )
        patch.setattr(secrets, "token_bytes", token_bytes)
        patch.setattr(ThreadPoolExecutor, "submit", submit)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return (yield from _within(("collecting", collector.nodeid)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    return (yield from _within(item.nodeid))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    if fixturedef.scope == "function":
        return (yield)
    return (yield from _within((fixturedef.baseid, fixturedef.argname, request.param_index)))
