import pytest

from gitopsd.core.errors import BuildError
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.reason import Reason
from gitopsd.kube.errors import ApiError


@pytest.mark.parametrize(
    "error", [BuildError("too slow", reason=Reason.TIMEOUT), ApiError(ApiStatus(400, "refused"), was_resent=True)]
)
def test_a_copy_has_all_of_an_error_but_its_frames(error):
    with pytest.raises(type(error)):
        raise error from ValueError()
    copied = error.copy()
    assert (type(copied), str(copied), vars(copied)) == (type(error), str(error), vars(error))
    assert (copied.__traceback__, copied.__cause__) == (None, None)
