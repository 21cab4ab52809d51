"""Run a workflow's shell steps in order, as GitHub would. Its few actions are done by hand."""

import os
import re
import shutil
import subprocess
from graphlib import TopologicalSorter

import yaml

# Keeps a release's assets in a folder that a test can serve.
GH = """#!/bin/bash
folder="$STORE/www/$GH_REPO/releases/download/$3"
case "$2" in
    view) [ -d "$folder" ] && ls "$folder" ;;
    create) mkdir -p "$folder" ;;
    upload) cp -n "$4" "$folder/" ;;
    download) cat "$folder/$5" ;;
esac
"""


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


class Runner:
    def __init__(self, origin, store, server):
        """`origin` is a bare repository. `server` serves the folder `www` in `store`."""
        self.origin, self.store, self.server = origin, store, server
        self.to_pypi, self.variables = [], {}
        (store / "bin").mkdir()
        (store / "bin/gh").write_text(GH)
        (store / "bin/gh").chmod(0o755)

    def run(self, workflow, event, ref_type, ref):
        """Returns the output of each job that ran."""
        jobs, logs = yaml.safe_load(workflow.read_text())["jobs"], {}
        self._folder = self.store / f"run-{os.urandom(3).hex()}"
        context = {
            "github.event_name": event,
            "github.ref_type": ref_type,
            "github.ref_name": ref,
            "github.repository": "us/project",
            "github.event.repository.default_branch": "main",
        }
        needs = {name: job.get("needs", []) for name, job in jobs.items()}
        for name in TopologicalSorter(needs).static_order():
            job = jobs[name]
            if logs.keys() >= {*needs[name]} and evaluate(job.get("if", "''==''"), context):
                entries = job.get("strategy", {}).get("matrix", {}).get("include", [{}])
                logs[name] = "".join(self._job(name, job, entry, context) for entry in entries)
        return logs

    def _job(self, name, job, entry, context):
        home = self._folder / f"{name}-{entry.get('name')}"
        (work := home / "work").mkdir(parents=True)
        for file in ("output", "path"):
            (home / file).touch()
        own = {f"matrix.{key}": value for key, value in entry.items()}
        own |= {**context, **self.variables.get(name, {}), "runner.temp": str(home)}
        log = ""
        for step in job["steps"]:
            if "uses" in step:
                inputs = {key: expand(value, own) for key, value in step.get("with", {}).items()}
                self._action(step["uses"].partition("@")[0], inputs, work, own)
                continue
            folders = [*(home / "path").read_text().split(), self.store / "bin", os.environ["PATH"]]
            env = {
                **os.environ,
                **{key: expand(value, own) for key, value in step.get("env", {}).items()},
                "PATH": ":".join(map(str, folders)),
                "STORE": str(self.store),
                "RUNNER_ENVIRONMENT": "self-hosted",
                "RUNNER_TEMP": str(home),
                "GITHUB_OUTPUT": str(home / "output"),
                "GITHUB_PATH": str(home / "path"),
                "GITHUB_SERVER_URL": self.server,
                **{
                    f"GITHUB_{key.upper()}": own[f"github.{key}"]
                    for key in ("ref_type", "ref_name", "repository")
                },
            }
            command = ["bash", "-eo", "pipefail", "-c", expand(step["run"], own)]
            done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{name}: {step['name']}\n{done.stdout}{done.stderr}"
            log += done.stdout + done.stderr
        for line in (home / "output").read_text().split():
            key, value = line.split("=")
            context[f"needs.{name}.outputs.{key}"] = value
        return log

    def _action(self, action, inputs, work, context):
        artifacts = self._folder / "artifacts"
        if action == "actions/checkout":
            ref = "main" if context["github.event_name"] == "pull_request" else None
            branch = f"--branch={ref or context['github.ref_name']}"
            subprocess.run(["git", "clone", "-q", branch, self.origin, work], check=True)
        elif action == "actions/upload-artifact":
            (folder := artifacts / inputs["name"]).mkdir(parents=True)
            assert [shutil.copy(path, folder) for path in work.glob(inputs["path"])]
        elif action == "actions/download-artifact":
            for folder in artifacts.glob(inputs["pattern"]):
                shutil.copytree(folder, work / inputs["path"], dirs_exist_ok=True)
        elif action == "actions/upload-pages-artifact":
            skip = shutil.ignore_patterns(".git")
            shutil.copytree(inputs["path"], artifacts / "pages", ignore=skip)
        elif action == "actions/deploy-pages":
            shutil.rmtree(self.store / "www/pages", ignore_errors=True)
            shutil.copytree(artifacts / "pages", self.store / "www/pages")
        else:
            assert action == "pypa/gh-action-pypi-publish"
            self.to_pypi += [path.name for path in (work / inputs["packages-dir"]).iterdir()]
