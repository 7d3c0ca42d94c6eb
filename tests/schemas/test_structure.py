"""The tables that are written by hand are whole, and imports run one way."""

import importlib
import pkgutil
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

from fabric_jobs.cli import commands, main
from fabric_jobs.gateway import app, routes
from fabric_schemas import events, reasons
from fabric_schemas.events import base as events_base
from fabric_schemas.reasons import base as reasons_base


def modules_of(package):
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


@pytest.mark.parametrize(
    ("package", "table", "root", "key"),
    [
        pytest.param(events, events_base.EVENTS, events.Event, "event_type", id="events"),
        pytest.param(reasons, reasons_base.REASONS, reasons.Reason, "code", id="reasons"),
    ],
)
def test_every_class_has_a_row_of_its_own(package, table, root, key):
    members = [member for module in modules_of(package) for member in vars(module).values()]
    classes = {each for each in members if isinstance(each, type) and issubclass(each, root)}
    assert set(table.values()) == {each for each in classes if key in vars(each)}


def test_defining_a_class_registers_nothing():
    class Rumour(events.Event):
        kind = "test.rumour"

    class Whim(reasons.Reason):
        code = "whim"

    assert Rumour.event_type not in events.EVENTS
    assert Whim.code not in reasons.REASONS


def test_every_group_of_routes_and_of_commands_is_listed():
    assert [module.__name__ for module in modules_of(routes) if module.router not in app._ROUTERS] == []
    assert {module.register for module in modules_of(commands)} == set(main._COMMANDS)


def test_no_imports_form_a_circle():
    """grimp also sees those inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("fabric_jobs", "fabric_schemas", cache_dir=None)
    try:
        TopologicalSorter(
            {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
        ).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_the_pods_helpers_import_only_what_their_image_installs():
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    installed = {each.partition(">=")[0] for each in extras["optional-dependencies"]["helper"]}
    graph = grimp.build_graph("fabric_jobs", "fabric_schemas", include_external_packages=True, cache_dir=None)

    needed = graph.find_upstream_modules("fabric_jobs.executor.kubernetes.pod", as_package=True)

    outside = {name for name in needed if not name.startswith("fabric_")} - sys.stdlib_module_names
    assert outside == installed | {"pydantic_core", "typing_extensions"}  # which pydantic brings
