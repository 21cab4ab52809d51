"""What Buildkite does to a pipeline, by its documented rules."""

import re

import yaml

_TOKEN = re.compile(r"\\\\|\\\$|\$\$|\$\{[^}]*\}?|\$[A-Za-z]\w*")


def read_yaml(text):
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def interpolate(text):
    """As the upload does. vbuild leaves it no variable to replace, so one is a fault."""

    def replace(match):
        assert match[0] in ("\\\\", "\\$", "$$"), f"the upload would replace {match[0]}"
        return match[0] if match[0] == "\\\\" else "$"

    return _TOKEN.sub(replace, text)


def commands_steps(pipeline):
    return [inner for step in pipeline["steps"] for inner in step.get("steps", [step])]


def needs(step):
    found = step.get("depends_on", [])
    return [found] if isinstance(found, str) else found


def script(step):
    return "\n".join(map(interpolate, step["commands"]))
