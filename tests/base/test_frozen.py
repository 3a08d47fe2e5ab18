from dataclasses import asdict, dataclass, field, replace

import pytest

from modelbuild.base.frozen import frozen, frozen_by_identity


def made_by(decorator):
    @decorator
    class Point:
        x: int
        label: str = field(default="", compare=False)
        secret: str = field(default="", repr=False)

    return Point


def test_it_behaves_as_a_frozen_dataclass_does():
    ours, theirs = made_by(frozen), made_by(dataclass(frozen=True))
    assert repr(ours(1, "a", "b")) == repr(theirs(1, "a", "b"))
    assert hash(ours(1, "a", "b")) == hash(theirs(1, "a", "b"))
    assert asdict(replace(ours(1), x=2)) == asdict(theirs(2))
    assert ours(1, "a") == ours(1, "b") != ours(2, "b")
    assert ours(1) != theirs(1)


def test_a_class_keeps_the_methods_that_it_defines():
    @frozen
    class Named:
        name: str

        def __repr__(self):
            return self.name

    assert repr(Named("own")) == "own"


def test_defaults_are_made_anew_and_post_init_runs():
    @frozen
    class Bag:
        name: str
        items: list = field(default_factory=list)

        def __post_init__(self):
            self.items.append(self.name)

    assert (Bag("a").items, Bag(name="b").items) == (["a"], ["b"])


@pytest.mark.parametrize("decorator", [frozen, dataclass(frozen=True)])
@pytest.mark.parametrize(("values", "keywords"), [((), {}), ((1, "a", "b", 4), {}), ((1,), {"x": 1}), ((1,), {"y": 1})])
def test_a_missing_repeated_or_extra_argument_is_refused(decorator, values, keywords):
    with pytest.raises(TypeError):
        made_by(decorator)(*values, **keywords)


def test_a_subclass_adds_its_fields_to_those_of_its_base():
    base = made_by(frozen)

    @frozen
    class Wider(base):
        width: int = 2

    assert asdict(Wider(1, width=3)) == asdict(base(1)) | {"width": 3}


def test_instances_by_identity_differ_from_their_copies():
    point = made_by(frozen_by_identity)(1)
    assert len({point, point, replace(point)}) == 2
