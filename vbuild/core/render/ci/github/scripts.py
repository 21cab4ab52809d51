"""The shell scripts of the GitHub workflow. Values reach them only as environment variables."""

from vbuild.core.render.ci.common import SHARD_FOLDER, UNTRUSTED_SCOPE

PAGES_BRANCH = "gh-pages"

PREPARE_RUNNER = """\
if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
  # A CUDA builder image needs more disk than a runner has free.
  sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android
  sudo rm -rf /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
  docker image prune --all --force
{builder}fi"""
NEW_BUILDER = """\
  # Unlike Docker's own builder on its classic store, this one exports layers.
  # Its garbage collector would drop caches from a nearly full disk before they are exported.
  docker buildx create --use --buildkitd-flags=--oci-worker-gc=false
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
  echo 'In a private repository, that needs GitHub Enterprise. Without it, remove "approve", and'
  echo 'run the commands from a workflow that you start by hand.'
  exit 1
fi"""

# A pull request from a fork or from Dependabot gets no secrets, and must build without its logins.
WITHOUT_LOGINS = """\
if [ "$GITHUB_EVENT_NAME" = pull_request ] && [ -z "{secrets}" ]; then set +e; fi"""

# A runner that "ci.queues" names may be one of GitHub's larger ones. The last such flag wins.
HOSTED_TIME_LIMIT = """\
if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then flags+=({flag}); fi"""

# Several jobs may have made a pure package's wheel. `vbuild release` has compared them, and takes
# the first too.
GATHER = """\
mkdir -p dist
find "$RUNNER_TEMP/wheels" -name '*.whl' -print0 | LC_ALL=C sort -rz |
  xargs -0 -r -n 1 mv -t dist"""

# The branch keeps the earlier releases' pages, and whatever else the site has.
SITE = """\
origin=$(git remote get-url origin)
site() {
  # shellcheck disable=SC2016
  git -C "$RUNNER_TEMP/site" -c user.name=github-actions -c user.email=github-actions@github.com \\
    -c credential.helper='!f() { echo username=token; echo "password=$GH_TOKEN"; }; f' "$@"
}"""

FETCH_SITE = f"""\
git init --quiet --initial-branch={PAGES_BRANCH} "$RUNNER_TEMP/site"
branch=$(site ls-remote "$origin" refs/heads/{PAGES_BRANCH})
if [ -n "$branch" ]; then site pull --quiet --depth=1 "$origin" {PAGES_BRANCH}; fi
mkdir -p "$RUNNER_TEMP/site/whl\""""

TAG_OR_PREVIEW = """\
flags=(--preview)
if [ "$GITHUB_REF_TYPE" = tag ]; then flags=(--release-tag "$GITHUB_REF_NAME"); fi"""

# A published release may be immutable, so it stays a draft until it has all its files. The folder
# has only the files that the release lacks, so --clobber replaces none that is public.
RELEASE = """\
tag=$GITHUB_REF_NAME
flags=(--draft --verify-tag --generate-notes)
if [[ $tag =~ [0-9][.-]?(a|b|rc|alpha|beta|dev)[.-]?[0-9]*$ ]]; then flags+=(--prerelease); fi
gh release view "$tag" >/dev/null 2>&1 || gh release create "$tag" "${flags[@]}"
find dist/github -type f -print0 | xargs -0 -r gh release upload "$tag" --clobber
gh release edit "$tag" --draft=false"""

UPDATE_INDEX = f"""\
vbuild index dist/index {{flags}}--out-dir "$RUNNER_TEMP/site/whl" \\
  --base-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
touch "$RUNNER_TEMP/site/.nojekyll"
site add --all
site diff --cached --quiet || site commit --quiet -m "Add $GITHUB_REF_NAME to the package index"
site push --quiet "$origin" HEAD:refs/heads/{PAGES_BRANCH}"""

# Pages serves the branch itself. A deployment from a workflow is named after the workflow's commit,
# and a second one of that name may never be served. A push with the job's token starts no build.
SERVE_INDEX = f"""\
commit=$(site rev-parse HEAD)
gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds" >/dev/null
for _ in {{1..180}}; do
  state=$(gh api "repos/$GITHUB_REPOSITORY/pages/builds/latest" \\
    --jq '.commit + " " + .status') || true
  # Someone may have pushed on top of that commit.
  head=$(site ls-remote "$origin" refs/heads/{PAGES_BRANCH} | cut -f 1) || true
  case $state in "$commit built" | "$head built") exit 0 ;; esac
  sleep 5
done
echo "::error::Pages does not serve the index yet ($state). Run this job again."
exit 1"""

SAY_IF_NEW_FILES = """\
if [ -n "$(ls dist/pypi)" ]; then echo upload=true >>"$GITHUB_OUTPUT"; fi"""

# The start of the install step if "ci.install" is not set. It cannot fall back to PyPI, where
# `vbuild` is another program.
INSTALL_UNLESS_THERE = """\
if [ -z "$VBUILD_INSTALL" ]; then
  if command -v vbuild >/dev/null; then exit 0; fi
  echo '::error::Set "ci.install" to the git URL of vbuild.'
  echo "The variable VBUILD_INSTALL serves too, but not a pull request from a fork."
  exit 1
fi"""
