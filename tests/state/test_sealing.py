import pytest

from gitopsd.core.inventory.sealing import opened, sealed
from gitopsd.core.objects.digest import Digester

KEY = Digester(b"k" * 32)
SPEC = '{"path":"web"}'
STORED_IN_FORMAT_2 = "sealed:rczSfeTPGWFVt2foBqAExNbYYsmTA/E2E49pFTkJhf7vl+jnj6w="


def test_a_stored_spec_opens_whether_or_not_it_was_sealed():
    assert opened(STORED_IN_FORMAT_2, KEY) == opened(SPEC, KEY) == opened(sealed(SPEC, KEY), KEY) == SPEC


def test_another_key_opens_nothing():
    with pytest.raises(ValueError, match="another key"):
        opened(STORED_IN_FORMAT_2, Digester(b"x" * 32))
