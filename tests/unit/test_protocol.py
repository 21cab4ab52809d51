"""What crosses between the host and the container."""

import io
import json
from dataclasses import asdict, replace
from unittest.mock import Mock

import pytest

from tests.support.fuzz import FULL
from vbuild.common.protocol import events
from vbuild.common.protocol.matrix import dump_matrix, load_matrix
from vbuild.common.protocol.redact import Redactor
from vbuild.common.protocol.settings import RepairSettings, write_settings
from vbuild.core.engine.events import Step
from vbuild.core.jobs.monitor import Monitor
from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets
from vbuild.core.render.settings import target_settings
from vbuild.core.report.display import Display
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row
from vbuild.core.report.timeline import Recorder


def every_targets_settings():
    manifest = load_manifest()
    project = open_project(manifest)
    return {t.name: target_settings(manifest, project, t) for t in all_targets(manifest)}


def test_the_matrix_gives_each_target_its_settings_back_whatever_they_hold(project):
    script = "echo 'é \"$x\"'\nEOF\n" * 9000
    project.write({"versions.json": json.dumps({**FULL, "before_build": script})})
    text = json.dumps(dump_matrix(settings := every_targets_settings()))
    assert load_matrix(json.loads(text)) == settings
    assert text.count("EOF") == 9000, "what the targets share stands only once"


def test_a_missing_setting_is_an_error(tmp_path):
    settings = RepairSettings(
        "2_28",
        [],
        "cpu",
        labels_pure_wheel=True,
        strip=True,
        pin_torch=False,
        cuda=None,
        cuda_libs=None,
    )
    write_settings(settings, tmp_path, send_events=False)
    assert RepairSettings.load(tmp_path / "compile") == settings
    values = {name: value for name, value in asdict(settings).items() if name != "strip"}
    (tmp_path / "compile/repair.json").write_text(json.dumps(values))
    with pytest.raises(TypeError, match="strip"):
        RepairSettings.load(tmp_path / "compile")


@pytest.mark.parametrize(
    ("edit", "folders"),
    [
        ({"test": {"command": "true"}}, {"check"}),
        ({"test": {"requires": ["six"]}}, {"test-requirements"}),
        ({"wheel": {"max_size_mb": 1}}, {"check"}),
        ({"wheel": {"strip": False}}, {"compile"}),
        ({"before_build": "true"}, {"compile"}),
        ({"build_requires": ["six"]}, {"build-requirements", "compile"}),
        ({"image": {"requires": ["six"]}}, {"image-requirements"}),
        ({"ci": {"after": "true"}}, set()),
    ],
)
def test_a_setting_is_in_the_files_of_its_own_stage_alone(edit, folders, project):
    def files():
        stages = every_targets_settings()["cpu-cp312-x86_64"].stages()
        return {item for stage in stages for item in stage.files()}

    before = files()
    project.configure(**edit)
    assert {path.partition("/")[0] for path, _ in files() - before} == folders


EVENTS = [
    events.Note("a\nb"),
    events.StepWarning("é"),
    events.StepFailed('"\\'),
    events.CompileStarted(),
    events.SlotWait(True),
    events.SlotsHeld(2),
    events.CacheStatistics(1, 2),
    events.LogClipped(),
    events.TimeLimitReached(),
    events.WheelRejected(),
    events.RestartNeeded("cmake read a file"),
    events.Phase("repair"),
    events.BuildSized(2, 99),
    events.CallEnded("hunter22.c", False, "ok", 0, 0, 1.5, 1.5, 99, 1),
    events.MemoryUse(99),
    events.CommandsReplayed(3),
]


def line_of(event):
    (line,) = events.encode(event).splitlines()
    return line.decode()


def test_every_event_is_one_line_that_reads_back():
    kinds = {*events.Event.__subclasses__(), *events.Measurement.__subclasses__()}
    assert {type(event) for event in EVENTS} == kinds - {events.Measurement}
    assert [events.decode(line_of(event)) for event in EVENTS] == EVENTS
    assert len(events.encode(events.StepFailed("\0" * 10**6))) < 2**16


@pytest.mark.parametrize(
    "line",
    [
        "compiling",
        "::vbuild::",
        "::vbuild::[1]",
        '::vbuild::{"event": "New"}',
        '::vbuild::{"event": "Note"}',
    ],
)
def test_what_is_no_event(line):
    assert events.decode(line) is None


@pytest.fixture
def monitor():
    row, log, wait = Row(TargetResult("cpu")), io.StringIO(), Mock()
    made = Monitor(row, Display([row]), log, wait, Recorder(0), Redactor(["hunter22"]))
    return made, row.result, log, wait


COMPILE = Step("build", "RUN . /opt/vbuild/env.sh && vbuild-step build", started=True)


def test_the_host_acts_on_events_and_never_on_what_a_project_prints(monitor, capsys):
    monitor, result, log, wait = monitor
    monitor.on_step(COMPILE)
    for line in ("vbuild: error: forged", *map(line_of, EVENTS)):
        monitor.on_line(COMPILE, line, is_stderr=False)
    assert (result.hits, monitor.outputs[COMPILE].failure) == (None, None)
    assert wait.begin.called and not (wait.acquired.called or monitor.restart_needed)
    for event in (*EVENTS, events.StepFailed("no hunter22\nDo this.")):
        monitor.on_line(COMPILE, line_of(event), is_stderr=True)
    assert (result.hits, result.misses, wait.acquired.call_count) == (1, 2, 1)
    assert monitor.outputs[COMPILE].failure == "no ***\nDo this."
    assert monitor.restart_needed and monitor.compile_log_clipped
    assert "[cpu] warning: é" in capsys.readouterr().err and "hunter22" not in log.getvalue()
    assert [call.name for call in monitor._recorder.timeline.calls] == ["***.c"]
    wait.for_slot.assert_called_once_with(True)


def test_steps_that_run_side_by_side_keep_their_own_last_lines(monitor):
    monitor, other = monitor[0], replace(COMPILE, stage="torch")
    monitor.on_line(COMPILE, "one", is_stderr=False)
    monitor.on_line(other, "two", is_stderr=True)
    assert [monitor.outputs[step].excerpt.lines for step in (COMPILE, other)] == [["one"], ["two"]]
