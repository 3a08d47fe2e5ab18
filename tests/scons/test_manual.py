from modelbuild.cli import COMMANDS
from modelbuild.execution.settings import VARIABLES
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.pipeline import MODEL_OPTIONS, target_options
from modelbuild.scons.tool import BUILDERS
from tests.support.project import CHECKOUT


def test_the_manual_names_every_builder_option_variable_and_command():
    manual = (CHECKOUT / "docs/builders.md").read_text(encoding="utf-8")
    names = [*BUILDERS, *MODEL_OPTIONS, *VARIABLES, *COMMANDS]
    for target in TARGETS.values():
        names += [target.builder, *target_options(target)]
    assert [name for name in names if f"`{name}" not in manual] == []
