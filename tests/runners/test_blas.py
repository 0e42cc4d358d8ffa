from contextlib import ExitStack

import pytest
from threadpoolctl import ThreadpoolController

from stream_app import Pipeline
from stream_app.model.pool import PoolModel
from stream_app.runners import blas


@pytest.fixture
def threads():
    """Gives the numbers of threads that are in force, in a program that has asked for two."""
    controller = blas._controller().select(user_api="blas")
    if not controller.info():
        pytest.skip("this NumPy's BLAS has no threads to limit")
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        yield lambda: {each["num_threads"] for each in controller.info()}


def test_a_pipeline_solves_on_one_thread_and_leaves_the_program_its_own(threads, monkeypatch):
    seen, record = [], PoolModel.records
    monkeypatch.setattr(PoolModel, "records", lambda *asked: seen.append(threads()) or record(*asked))
    pipeline = Pipeline({"pools": {"landing": {}}})
    assert pipeline.snapshots() == {"landing": pipeline.snapshot("landing")}
    assert (seen, threads()) == ([{1}, {1}], {2})


def test_users_that_overlap_leave_no_limit_behind(threads):
    first, second = ExitStack(), ExitStack()
    for stack in (first, second):
        stack.enter_context(blas.one_blas_thread())
    first.close()
    assert threads() == {1}
    second.close()
    assert threads() == {2}
