import pytest

from tests.support.graphs import assert_close, run_graph
from tests.support.sources import case, case_names, read


@pytest.mark.parametrize("name", case_names())
def test_stored_model_gives_its_frameworks_numbers(tmp_path, name):
    sources, inputs, outputs = case(name)
    graph = read(sources, tmp_path, outputs=list(outputs))
    got = run_graph(graph, inputs)
    assert_close({name: got[name] for name in outputs}, outputs, 2e-5)
    assert graph.metadata.frontend == name.partition("_")[0]
