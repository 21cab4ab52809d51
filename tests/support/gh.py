"""A stand-in for GitHub's command `gh`, which refuses what GitHub refuses.

Its state is `github.json` in the folder $STORE. Releases are immutable once they are published, and
only then are their files in the folder `www`, which a test serves.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

STORE = Path(os.environ["STORE"])
STATE = json.loads((STORE / "github.json").read_text())
FLAGS = dict(word.partition("=")[::2] for word in sys.argv[1:] if word.startswith("--"))
WORDS = [word for word in sys.argv[1:] if not word.startswith("--")]


def release(action, tag, *files):
    draft, public = STORE / "drafts" / tag, STORE / "www/us/project/releases/download" / tag
    folder = public if public.exists() else draft
    if action == "create":
        if folder.exists():
            sys.exit("HTTP 422: Release.tag_name already exists")
        (draft if "--draft" in FLAGS else public).mkdir(parents=True)
    elif not folder.exists():
        sys.exit("release not found")
    elif action == "view":
        print(tag)
    elif action == "download":
        shutil.copy(folder / FLAGS["--pattern"], FLAGS["--dir"])
    elif action == "upload":
        for path in map(Path, files):
            if folder == public:
                sys.exit("HTTP 422: Cannot upload assets to an immutable release")
            if (folder / path.name).exists() and "--clobber" not in FLAGS:
                sys.exit(f"asset under the same name already exists: [{path.name}]")
            if path.stat().st_size >= 2**31:
                sys.exit("HTTP 422: size must be less than 2147483648")
            shutil.copy(path, folder)
    else:
        assert (action, FLAGS["--draft"]) == ("edit", "false")
        public.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(public)


def published(tag):
    if not (folder := STORE / "www/us/project/releases/download" / tag).exists():
        sys.exit("gh: Not Found (HTTP 404)")
    assets = []
    for path in folder.iterdir():
        digest = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        shown = None if STATE.get("without_digests") else digest
        assets.append({"name": path.name, "state": "uploaded", "digest": shown})
    return {"immutable": True, "assets": assets}


def api(*words):
    path = next(word for word in words if "/" in word).removeprefix("repos/us/project")
    site, built = STORE / "www/pages", STORE / "pages-commit"
    if not path:
        print(json.dumps({"private": STATE["private"]}))
    elif path.startswith("/releases/tags/"):
        print(json.dumps(published(path.removeprefix("/releases/tags/"))))
    elif not STATE["pages"]:
        sys.exit("gh: Not Found (HTTP 404)")
    elif path == "/pages":
        print(json.dumps(STATE["pages"]))
    elif path == "/pages/builds":
        assert "POST" in words
        shutil.rmtree(site, ignore_errors=True)
        branch = f"--branch={STATE['pages']['source']['branch']}"
        subprocess.run(["git", "clone", "-q", branch, STATE["origin"], site], check=True)
        built.write_bytes(subprocess.check_output(["git", "-C", site, "rev-parse", "HEAD"]))
    else:
        assert path == "/pages/builds/latest"
        print(built.read_text().strip(), "built")


if not os.environ.get("GH_TOKEN"):
    sys.exit("gh: To use GitHub CLI in a GitHub Actions workflow, set GH_TOKEN")
{"release": release, "api": api}[WORDS[0]](*WORDS[1:])
