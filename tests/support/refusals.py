from contextlib import contextmanager

import pytest

from motive_django import Refused


@contextmanager
def refused(code):
    """Expect a refusal with this code. The refusal is the `.value` of what this gives."""
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.code == code, caught.value
