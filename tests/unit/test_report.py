"""`vbuild report`, on made-up builds. tests/real has real ones."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from tests.support import pypi
from tests.support.fuzz import cubin_of, fatbin_of
from vbuild.common.protocol import events
from vbuild.core.report import saved, timeline
from vbuild.core.report.timeline import Phase, Recorder, Timeline

CUDA, CPU = "cu129-cp312-x86_64", "cpu-cp312-x86_64"
HOSTILE = '"><script>alert(1)</script><img src=x>'


def call(name, start, seconds, peak=2**20, outcome="ok"):
    return events.CallEnded(name, False, outcome, start, 0, seconds, seconds, peak, 1)


def save(project, calls=(), target=CUDA, began=1e9, wheel=None, phases=None, **more):
    end = 10 + max((one.start + one.seconds for one in calls), default=0)
    own = Timeline(phases or [Phase(0, "run the backend")], list(calls), [], 2, 2**33, end=end)
    values = {"status": "ok", "wheel": wheel and str(wheel), **more}
    saved.save(project.root, saved.SavedBuild(target, began, timeline=own, **values))


def test_a_wait_or_else_the_newest_step_is_the_phase(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(timeline, "time", clock)
    recorder = Recorder(100)
    for now, (act, *arguments) in enumerate(  # noqa: B007
        [
            (recorder.begin, "a", "install"),
            (recorder.begin, "b", "copy"),
            (recorder.add, "b", events.Phase("compile")),
            (recorder.add, "b", events.BuildSized(2, 99)),
            (recorder.wait, "a slot"),
            (recorder.wait, ""),
            (recorder.add, "b", call("a.c", 2, 1)),
            (recorder.end, "b"),
        ],
        101,
    ):
        act(*arguments)
    with recorder.aside("verify"):
        recorder.begin("c", "compile")
        recorder.add("c", call("again.c", 0, 1))
    assert [phase[:2] for phase in recorder.timeline.phases[1:-1]] == [
        *((1, "install"), (2, "copy"), (3, "compile"), (5, "a slot"), (6, "compile")),
        *((8, "install"), (8, "verify")),
    ]
    assert recorder.timeline.calls == [call("a.c", 6, 1)]


def test_it_shows_the_last_run_unless_targets_are_named(project, vbuild):
    assert "Run `vbuild build` first" in vbuild("report", code=2).err
    save(project)
    assert f"There is one of {CUDA}" in vbuild("report", "--cpu", code=2).err
    save(project, target=CPU, began=time.time())

    def names(*words):
        return [target["name"] for target in vbuild("report", "--json", *words).json["targets"]]

    assert (names(), names("cu*"), names("--all")) == ([CPU], [CUDA], [CPU, CUDA])


def test_the_slowest_the_hungriest_and_whom_it_waited_for(project, vbuild):
    phases = [Phase(n, f"a lock, held by process 7 (me, since 10:00:{n})", True) for n in range(30)]
    phases.append(Phase(30, "run the backend"))
    calls = [call("slow.cu", 30, 60), call("hungry.cu", 30, 5, 3 * 2**30, "killed")]
    save(project, calls, phases=phases, status="failed", error="it \x1b[2Jbroke")
    said = vbuild("report").out
    assert f"{CUDA}: failed after 1m40s" in said and "error: it broke" in said
    assert re.search(r"30.0s +30% +wait for a lock, held by process 7 \(me\)\n", said)
    assert re.search(r"The slowest\n +1m00s +1.0 MiB +slow.cu", said)
    assert re.search(r"The hungriest\n +5.0s +3.0 GiB +hungry.cu \(killed for memory\)", said)


@pytest.mark.parametrize(("longest", "count"), [(60, "29"), (900, "4"), (3400, None)])
def test_the_best_number_of_shards_is_bounded_by_the_slowest_file(longest, count, project, vbuild):
    """There are two hours of compiles, on two slots."""
    start, calls = [longest, 0], [call("long.cu", 0, longest)]
    for number in range((7200 - longest) // 20):
        calls.append(call(f"{number}.cu", min(start), 20))
        start[start.index(min(start))] += 20
    save(project, calls)
    cures = vbuild("report", "--json").json["targets"][0]["cures"]
    assert re.findall(r'"ci.shards" to (\d+)', "".join(cures)) == ([count] if count else [])


def test_a_wheel_that_was_replaced_is_not_measured(project, vbuild):
    wheel = pypi.write_wheel(project / "dist", "mod", "1.0", {})
    save(project, wheel=wheel, sha256="0" * 64)
    assert "has been removed or replaced since" in vbuild("report").out
    assert vbuild("report", "--json").json["targets"][0]["wheel_bytes"] is None


def test_the_page_keeps_names_as_text_and_fetches_nothing(project, vbuild):
    code = fatbin_of((2, 80, cubin_of({HOSTILE: bytes(range(256))})))
    wheel = pypi.write_wheel(project / "dist", "mod", "1.0", {f"{HOSTILE}.fatbin": code})
    calls = [call(f"{HOSTILE}{n}", n // 4, 1) for n in range(2000)]
    save(project, calls, wheel=wheel, error=HOSTILE, phases=[Phase(0, HOSTILE, True)])
    vbuild("report", "--html", "new/page.html")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((project / "new/page.html").read_text())
    assert not [tag for tag, own in tags if tag in ("script", "img") or {"src", "href"} & {*own}]
    classes = [own.get("class") for _, own in tags if HOSTILE in own.get("title", "")]
    assert classes.count("compile") == 2000 and {"box kernel", "box module"} <= {*classes}
    # One lane has the phases.
    assert [own.get("class") for _, own in tags].count("lane") == 1 + 4


def test_a_run_that_fails_before_its_jobs_replaces_the_last_report(project, vbuild):
    save(project, target=CPU)
    project.write({"file": ""})
    vbuild("build", "--cpu", "--out-dir=file/dist", code=2)
    said = vbuild("report", "--cpu").out
    assert f"{CPU}: failed" in said and "not a folder that you can write to" in said


def test_the_page_can_go_into_a_pipe(project, vbuild):
    save(project)
    os.mkfifo(pipe := project / "pipe")
    with ThreadPoolExecutor() as pool:
        page = pool.submit(pipe.read_text)
        vbuild("report", "--html", pipe)
    assert pipe.is_fifo() and "<!DOCTYPE html>" in page.result()
