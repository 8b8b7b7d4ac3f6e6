"""The thread pool of `Control`."""

from threading import get_ident

import pytest

from hbnlib.utils.control import Control


@pytest.mark.parametrize("task_count", [2, 3, 8], ids=["first task in the caller", "one each", "queued tasks"])
def test_map_runs_nested_call_in_calling_thread(task_count):
    control = Control(n_jobs=3)
    submit = control.threads.submit
    caller = get_ident()

    def submit_from_caller(*arguments):
        assert get_ident() == caller  # a submission from a pool thread fails here, instead of deadlocking
        return submit(*arguments)

    def run_nested_map(task):
        return get_ident(), control.map(lambda index: (get_ident(), task, index), range(4))

    control.threads.submit = submit_from_caller
    for task, (thread, results) in enumerate(control.map(run_nested_map, range(task_count))):
        assert results == [(thread, task, index) for index in range(4)]
    assert caller not in control.map(lambda _: get_ident(), range(4))  # a later call is parallel again
