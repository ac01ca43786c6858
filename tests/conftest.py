import gc
import logging
import os
import secrets
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

for threads in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(threads, "1")  # the tests already fill every core
# Without bytecode, each new process would compile Hushfed again, and perhaps all of PyTorch.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

# Workers take whole files, in this order and then the rest, so that none ends on a long one.
LONGEST = (
    "containers/test_image.py",
    "server/grids/test_flower.py",
    "simulation/test_ray.py",
    "evidence/test_audit.py",
    "systems/",
    "server/service/",
    "docs/",
    "upgrade/",
    "task/jobs/",
    "client/",
    "cli/",
    "server/",
    "task/results/",
    "simulation/",
    "task/torch/",
    "examples/",
)


LEFT_OUT = pytest.StashKey[bool]()


def pytest_xdist_auto_num_workers():
    """Many tests wait on other processes, so two more workers than cores keep the cores busy."""
    return None if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else os.cpu_count() + 2


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """This loads the libraries, which the garbage collector need not go through again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return next((n for n, start in enumerate(LONGEST) if name.startswith(start)), len(LONGEST))

    items.sort(key=place)
    cases = Counter()
    for item in items:
        if (long := item.get_closest_marker("long")) and not os.environ.get("HUSHFED_LONG"):
            cases[test := item.nodeid.partition("[")[0]] += 1
            item.stash[LEFT_OUT] = cases[test] > long.kwargs.get("after", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.stash.get(LEFT_OUT, False):  # from here, so that the summary has one line for them all
        pytest.skip("long: set HUSHFED_LONG=1 to run these too")


@pytest.fixture(scope="session")
def real_tables():
    """The folder that holds adult-train.csv, adult-test.csv, heart.csv and housing.csv."""
    folder = os.environ.get("HUSHFED_TABLES")
    if not folder:
        pytest.skip("set HUSHFED_TABLES to the folder of real tables (see docs/benchmarks.md)")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path_factory, monkeypatch):
    """Sites keep their claims and their ledgers' heads there."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / secrets.token_hex(8)))


@pytest.fixture(autouse=True)
def fresh_logger():
    """A command or a benchmark that ran in this process may have hidden it from `caplog`."""
    logger = logging.getLogger("hushfed")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def cluster():
    from harness.cluster import Cluster  # after the settings above

    with Cluster() as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    """A window of headless Chromium. A tab costs under half of what a window does."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=chromium, args=flags)
        window = started.new_context(viewport={"width": 1200, "height": 900})
        window.new_page()  # or it would close with each test's tab
        yield window


@pytest.fixture
def page(browser):
    with browser.new_page() as tab:
        yield tab


@pytest.fixture
def expect():
    """Playwright's assertions, with patience for a busy machine."""
    assertions = pytest.importorskip("playwright.sync_api").expect
    assertions.set_options(timeout=60_000)
    return assertions


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_silent_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_silent_skip((yield))


def _no_silent_skip(report):
    if report.skipped and os.environ.get("HUSHFED_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"nothing may skip under HUSHFED_NO_SKIPS: {report.longrepr}"
    return report
