from dataclasses import asdict, dataclass, field, replace

from modelbuild.base.frozen import frozen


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
