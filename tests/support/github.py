"""Run a workflow's shell steps in order, as GitHub would, with stand-ins for its few actions."""

import json
import os
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import yaml

FROM_BRANCH = {"build_type": "legacy", "source": {"branch": "gh-pages", "path": "/"}}


def evaluate(expression, context):
    """For the operators that vbuild's workflow uses. A name that is not given is empty."""

    def translate(match):
        word = match[0]
        if word[0] == "'":
            return word
        return {"&&": "and", "||": "or"}.get(word) or repr(context.get(word, ""))

    return eval(re.sub(r"'[^']*'|&&|\|\||[a-z][\w.-]*", translate, expression))


def expand(text, context):
    def replace(match):
        value = evaluate(match[1], context)
        return str(value).lower() if isinstance(value, bool) else value

    return re.sub(r"\$\{\{ (.*?) \}\}", replace, str(text))


def make_repository(store, origin="", **settings):
    """Return the variables with which `gh` is the stand-in, for the repository us/project."""
    state = {"origin": str(origin), "private": False, "pages": FROM_BRANCH, **settings}
    (store / "bin").mkdir(parents=True, exist_ok=True)
    (store / "github.json").write_text(json.dumps(state))
    program = Path(__file__).with_name("gh.py")
    (store / "bin/gh").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{program}" "$@"\n')
    (store / "bin/gh").chmod(0o755)
    return {"STORE": str(store), "PATH": f"{store / 'bin'}:{os.environ['PATH']}"}


class JobError(Exception):
    pass


class Runner:
    def __init__(self, workflow, origin, store, server, warehouse):
        """`origin` is a bare repository. `server` serves the folder `www` in `store`."""
        self.jobs = yaml.safe_load(workflow.read_text())["jobs"]
        self.origin, self.store, self.warehouse = origin, store, warehouse
        self.variables = {}
        self.env = {
            **make_repository(store, origin),
            "GITHUB_SERVER_URL": server,
            "RUNNER_ENVIRONMENT": "self-hosted",
            "VBUILD_PYPI_URL": warehouse.url,
        }


class Run:
    def __init__(self, runner, event, ref_type, ref):
        self.runner = runner
        self._folder = runner.store / f"run-{os.urandom(3).hex()}"
        self.artifacts = self._folder / "artifacts"
        self._context = {
            "github.event_name": event,
            "github.ref_type": ref_type,
            "github.ref_name": ref,
            "github.repository": "us/project",
            "github.token": "token",
            "github.event.repository.default_branch": "main",
        }

    def all_jobs(self, passed=()):
        """Return the output of each job that ran. Those in `passed` count as done."""
        jobs, logs = self.runner.jobs, {}
        needs = {name: job.get("needs", []) for name, job in jobs.items()}
        for name in TopologicalSorter(needs).static_order():
            is_due = name not in passed and {*logs, *passed} >= {*needs[name]}
            if is_due and evaluate(jobs[name].get("if", "''==''"), self._context):
                logs[name] = self.job(name)
        return logs

    def job(self, name):
        strategy = self.runner.jobs[name].get("strategy", {})
        entries = strategy.get("matrix", {}).get("include", [{}])
        return "".join(self._job(name, entry) for entry in entries)

    def _job(self, name, entry):
        runner, home = self.runner, self._folder / f"{name}-{os.urandom(3).hex()}"
        (work := home / "work").mkdir(parents=True)
        (home / "path").touch()
        own = {f"matrix.{key}": value for key, value in entry.items()}
        own |= {**self._context, **runner.variables.get(name, {}), "runner.temp": str(home)}
        log = ""
        for step in runner.jobs[name]["steps"]:
            if "if" in step and not evaluate(step["if"].replace("always()", "'yes'"), own):
                continue
            if "uses" in step:
                inputs = {key: expand(value, own) for key, value in step.get("with", {}).items()}
                self._action(step["uses"].partition("@")[0], inputs, work)
                continue
            (home / "output").write_text("")
            env = {
                **os.environ,
                **runner.env,
                **{key: expand(value, own) for key, value in step.get("env", {}).items()},
                "PATH": ":".join([*(home / "path").read_text().split(), runner.env["PATH"]]),
                "RUNNER_TEMP": str(home),
                "GITHUB_OUTPUT": str(home / "output"),
                "GITHUB_STEP_SUMMARY": str(self._folder / "summary"),
                "GITHUB_PATH": str(home / "path"),
                **{
                    f"GITHUB_{key.upper()}": own[f"github.{key}"]
                    for key in ("event_name", "ref_type", "ref_name", "repository")
                },
            }
            command = ["bash", "-eo", "pipefail", "-c", expand(step["run"], own)]
            done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
            if done.returncode:
                raise JobError(f"{name}: {step['name']}\n{done.stdout}{done.stderr}")
            log += done.stdout + done.stderr
            for key, value in (line.split("=") for line in (home / "output").read_text().split()):
                own[f"steps.{step['id']}.outputs.{key}"] = value
        return log

    def _action(self, action, inputs, work):
        if action == "actions/checkout":
            is_pull_request = self._context["github.event_name"] == "pull_request"
            branch = f"--branch={'main' if is_pull_request else self._context['github.ref_name']}"
            command = ["git", "-c", "advice.detachedHead=false", "clone", "-q", branch]
            subprocess.run([*command, self.runner.origin, work], check=True)
        elif action == "actions/upload-artifact":
            folder = self.artifacts / inputs["name"]
            if inputs.get("overwrite", "").lower() == "true":
                shutil.rmtree(folder, ignore_errors=True)
            # GitHub refuses a second artifact of one name too.
            folder.mkdir(parents=True)
            assert [shutil.copy(path, folder) for path in work.glob(inputs["path"])]
        elif action == "actions/download-artifact":
            for folder in self.artifacts.glob(inputs["pattern"]):
                place = work / inputs["path"] / ("" if "merge-multiple" in inputs else folder.name)
                shutil.copytree(folder, place, dirs_exist_ok=True)
        else:
            assert action == "pypa/gh-action-pypi-publish"
            paths = list((work / inputs["packages-dir"]).iterdir())
            assert paths, "the action fails on an empty folder"
            for path in paths:
                self.runner.warehouse.upload(path)
