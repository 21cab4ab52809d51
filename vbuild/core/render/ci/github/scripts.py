"""The shell scripts of the GitHub workflow. Values reach them only as environment variables."""

from vbuild.core.render.ci.common import SHARD_FOLDER, UNTRUSTED_SCOPE

PREPARE_RUNNER = """\
if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
  # A CUDA builder image needs more disk than a runner has free.
  sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android
  sudo rm -rf /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
  docker image prune --all --force
{builder}fi"""
NEW_BUILDER = """\
  # Unlike Docker's own builder on its classic store, this one exports layers.
  docker buildx create --use
"""

LOG_IN = 'printenv GH_TOKEN | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin'

READ_TARGETS = 'read -r -a targets <<<"$TARGETS"'

REPOSITORY_CACHE = 'cache="ghcr.io/${GITHUB_REPOSITORY,,}/vbuild-cache"'

CHOOSE_CACHES = """\
flags=(--cache-from "$cache")
if [ "$TRUSTED" = true ]; then flags+=(--cache-to "$cache"); else unset VBUILD_CCACHE_REMOTE; fi"""

SHARD_TO_FOLDER = f"""\
if [ "$TRUSTED" != true ]; then flags+=(--cache-to "type=local,dest={SHARD_FOLDER}"); fi"""

SHARDS_FROM_FOLDER = f"""\
if [ -d {SHARD_FOLDER} ]; then flags+=(--cache-from "type=local,src={SHARD_FOLDER}"); fi"""

# An untrusted build gets its own cache scope on a self-hosted runner. A hosted runner is new for
# each job, so it needs none, and can then use the shared cache's layers.
KEEP_APART = f"""\
if [ "$TRUSTED" != true ] && [ "$RUNNER_ENVIRONMENT" != github-hosted ]; then
  export VBUILD_CACHE_SCOPE={UNTRUSTED_SCOPE}
fi"""

ON_A_TAG = """\
if [ "$GITHUB_REF_TYPE" = tag ]; then export VBUILD_RELEASE_TAG="$GITHUB_REF_NAME"; fi"""

# Each entry is PACKAGE/IMAGE. The main package and the unnamed image are empty.
FOR_EACH_IMAGE = """\
read -r -a images <<<"$IMAGES"
for image in "${{images[@]}}"; do
  package=${{image%/*}} name=${{image#*/}}
  {command}
done"""

# If the environment does not exist, GitHub creates it with no reviewers and runs the job anyway.
CHECK_APPROVAL = """\
approved=$(gh api "repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals" --jq \\
  'any(.[]; .state == "approved" and
    any(.environments[]; (.name | ascii_downcase) == (env.ENVIRONMENT | ascii_downcase)))')
if [ "$approved" = false ]; then
  echo "::error::Nobody has approved this. Give the environment $ENVIRONMENT required reviewers."
  exit 1
fi"""

# Two jobs can make wheels of the same name: for a pure package, or with a Dockerfile that adds no
# label. They must have the same RECORD, which holds the hash of every file.
GATHER = """\
mkdir -p dist
while IFS= read -r -d '' wheel; do
  kept=dist/${wheel##*/}
  if [ ! -e "$kept" ]; then mv "$wheel" "$kept"; continue; fi
  cmp -s "$wheel" "$kept" && continue
  own=$(unzip -p "$wheel" '*.dist-info/RECORD') other=$(unzip -p "$kept" '*.dist-info/RECORD')
  if [ "$own" != "$other" ]; then echo "::error::Two jobs made different files $kept."; exit 1; fi
done < <(find "$RUNNER_TEMP/wheels" -name '*.whl' -print0 | sort -z)"""

# With these beside the wheels, an installer can choose one without downloading any.
WRITE_METADATA = """\
for wheel in dist/*.whl; do
  unzip -p "$wheel" "$(cut -d- -f1,2 <<<"${wheel##*/}").dist-info/METADATA" >"$wheel.metadata"
done"""

# A published release may be immutable, so it stays a draft until it has all its files. A second run
# uploads only what is missing, and never replaces a file.
RELEASE = """\
tag=$GITHUB_REF_NAME
flags=(--draft --verify-tag --generate-notes)
if [[ $tag =~ [0-9][.-]?(a|b|rc|alpha|beta|dev)[.-]?[0-9]*$ ]]; then flags+=(--prerelease); fi
gh release view "$tag" >/dev/null 2>&1 || gh release create "$tag" "${flags[@]}"
published=$(gh release view "$tag" --json assets --jq '.assets[].name')
for file in dist/*; do
  if grep -qxF "${file##*/}" <<<"$published"; then
    gh release download "$tag" --pattern "${file##*/}" --output - | cmp - "$file"
  else
    gh release upload "$tag" "$file"
  fi
done
gh release edit "$tag" --draft=false"""

SAY_IF_WHEELS = """\
if [ -n "$(find dist -name '*.whl')" ]; then echo pypi=true >>"$GITHUB_OUTPUT"; fi"""

# The branch keeps the earlier releases' pages, and whatever else the site has.
UPDATE_INDEX = """\
origin=$(git remote get-url origin)
site() {{
  # shellcheck disable=SC2016
  git -C "$RUNNER_TEMP/site" -c user.name=github-actions -c user.email=github-actions@github.com \\
    -c credential.helper='!f() {{ echo username=token; echo "password=$GH_TOKEN"; }}; f' "$@"
}}
git init --quiet --initial-branch=gh-pages "$RUNNER_TEMP/site"
branch=$(site ls-remote "$origin" refs/heads/gh-pages)
if [ -n "$branch" ]; then site pull --quiet --depth=1 "$origin" gh-pages; fi
vbuild index dist {flags}--out-dir "$RUNNER_TEMP/site/whl" \\
  --base-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
site add --all
site diff --cached --quiet || site commit --quiet -m "Add $GITHUB_REF_NAME to the package index"
site push --quiet "$origin" HEAD:refs/heads/gh-pages"""

# PyPI refuses a version with a label.
DROP_LABELLED = "find dist -name '*+*.whl' -delete"

# The start of the install step if "ci.install" is not set. It cannot fall back to PyPI, where
# `vbuild` is another program.
INSTALL_UNLESS_THERE = """\
if [ -z "$VBUILD_INSTALL" ]; then
  if command -v vbuild >/dev/null; then exit 0; fi
  echo '::error::Set "ci.install", or the variable VBUILD_INSTALL, to the git URL of vbuild.'
  exit 1
fi"""
