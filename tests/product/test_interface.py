from pathlib import Path

from tests.product.interface import interface

RELEASED = Path(__file__).with_name("released-names.txt")


def test_every_released_flag_key_input_and_field_is_still_there():
    released = RELEASED.read_text().splitlines()
    assert len(released) > 1600
    assert sorted(set(released) - interface()) == []
