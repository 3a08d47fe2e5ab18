"""The errors that reach users as a message, with no traceback."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import Language, mention, spoken

_MOST_NAMES_LISTED = 40


class ModelError(Exception):
    """A model, an artifact or its data is at fault. The message says how, and what to do."""


class UsageError(ModelError):
    """A call is at fault: an unknown option, or a value that it does not take."""


class BrokenInstallation(ModelError):
    """This machine is at fault. No cache key shows that, so no step may work around it."""


class Interrupted(ModelError):
    """A step was stopped, or its files changed under it. That says nothing about the model."""


@frozen
class Fault:
    """Describes what is wrong with one node, under the name and operator that its source file gave it."""

    node: str
    operator: str
    reason: str


class Unsupported(ModelError):
    """Some nodes are at fault. The message lists them too."""

    def __init__(self, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.faults = faults


class SignatureNeeded(ModelError):
    """A model has several signatures, and none of them was chosen."""

    def __init__(self, message: str, signatures: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.signatures = signatures


@contextmanager
def errors_in(language: Language) -> Iterator[None]:
    """Has the errors that leave the block spell their options in one language."""
    try:
        yield
    except ModelError as error:
        error.args = (spoken(str(error), language),)
        raise


def require(holds: object, otherwise: str | Callable[[], str]) -> None:
    """Raises ModelError unless a condition holds. Pass the message as a function where it is costly to format."""
    if not holds:
        raise ModelError(otherwise if isinstance(otherwise, str) else otherwise())


def require_choice(name: str, found: object, choices: Collection[object]) -> None:
    """Raises ModelError unless an attribute has one of the values that are supported."""
    if found not in choices:
        raise ModelError(f"{name}={found!r} is not supported, expected one of {list(choices)}")


def unsupported(summary: str, faults: Iterable[Fault], hint: str) -> Unsupported:
    """Returns one error for all the nodes at fault, with a line for each operator and reason."""
    faults = list(faults)
    lines = [f"  {operator} {listing(nodes)}: {reason}" for (operator, reason), nodes in grouped(faults).items()]
    return Unsupported("\n".join([f"{summary}:", *lines, hint]), faults)


def faults_of(error: ModelError | None) -> Sequence[Fault]:
    """Returns the nodes that an error blames, if it blames any."""
    return error.faults if isinstance(error, Unsupported) else ()


def hints_of(error: ModelError) -> list[str]:
    """Returns the lines that follow the list of nodes in an error that has one."""
    return [line for line in str(error).splitlines()[1:] if not line.startswith(" ")] if faults_of(error) else []


def grouped(faults: Iterable[Fault]) -> dict[tuple[str, str], list[str]]:
    """Returns the nodes at fault, each once, by operator and reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for fault in dict.fromkeys(faults):
        groups.setdefault((fault.operator, fault.reason), []).append(fault.node)
    return groups


def no_signature(subject: str, key: str, signatures: Iterable[str]) -> SignatureNeeded:
    """Returns the error for a signature that a source model lacks."""
    signatures = list(signatures)
    hint = f"Set {mention('signature')} to one of {listing(signatures)}."
    return SignatureNeeded(f"{subject} has no signature {key!r}. {hint}", signatures)


def listing(names: Iterable[str], most: int = _MOST_NAMES_LISTED) -> str:
    """Quotes names for a message, and cuts a long list short."""
    quoted = [repr(name) for name in names]
    surplus = len(quoted) - most
    return ", ".join(quoted[:most]) + (f" and {surplus} more" if surplus > 0 else "")


def missing_extra(extra: str, purpose: str) -> ModelError:
    """Returns the error for an optional dependency that is not installed."""
    return ModelError(
        f"{purpose} needs modelbuild's {extra!r} extra. "
        f'Install it from your copy of modelbuild with: pip install ".[{extra}]"'
    )


def import_failure(error: ImportError, module: str, extra: str, purpose: str) -> ModelError:
    """Returns the error for an optional dependency that did not import, whether it is missing or broken."""
    if isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
        return missing_extra(extra, purpose)
    return BrokenInstallation(f"{purpose} needs {module}, which is installed but fails to import: {error}")
