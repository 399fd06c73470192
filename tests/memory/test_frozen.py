import dataclasses
import gc
import pickle
from dataclasses import field

import pytest

from memory.collector import collecting_rarely
from memory.frozen import frozen


@frozen
class Point:
    x: int
    y: int = 2
    tags: tuple = field(default_factory=tuple)

    def __post_init__(self):
        if self.x < 0:
            raise ValueError("negative")


class Shifted(Point):
    pass


def test_it_behaves_as_a_frozen_dataclass_does():
    point = Point(1)
    assert repr(point) == "Point(x=1, y=2, tags=())"
    assert point == Point(y=2, x=1) == pickle.loads(pickle.dumps(point))
    assert len({point, Point(1, 2, ()), Point(1, 3), Shifted(1)}) == 3
    assert dataclasses.replace(point, y=5) == Point(1, 5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.x = 3
    with pytest.raises(ValueError, match="negative"):
        Point(-1)


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, (), 4), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Point takes"):
        Point(*values, **named)


def test_the_collector_is_left_as_it_was_found():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collecting_rarely(), collecting_rarely():
        assert gc.get_threshold()[0] > before[0]
        raise KeyError
    assert gc.get_threshold() == before
