import pytest


@pytest.fixture(autouse=True)
def warnings_that_let_the_recorder_wait(recwarn):
    """Where warnings are errors, nothing is put off. So they are collected, and fail afterwards."""
    yield
    assert not [each.message for each in recwarn]
