# A runtime base may have no Python, so this step alone is shell. It makes /opt/venv.
set -eu
uv=/opt/vbuild/bin/uv
export UV_NO_CONFIG=1 UV_NO_CACHE=1 UV_NO_PROGRESS=1 UV_COMPILE_BYTECODE=1
export UV_PYTHON_INSTALL_DIR=/opt/python UV_PYTHON_INSTALL_BIN=0
if [ -f /run/secrets/ca-bundle ]; then export SSL_CERT_FILE=/run/secrets/ca-bundle; fi
if [ -f /run/secrets/netrc ]; then export NETRC=/run/secrets/netrc; fi
case "${VBUILD_PYTHON_URL:-}" in
    "") ;;
    *.json) export UV_PYTHON_DOWNLOADS_JSON_URL="$VBUILD_PYTHON_URL" ;;
    *) export UV_PYTHON_INSTALL_MIRROR="$VBUILD_PYTHON_URL" ;;
esac

if ! "$uv" python find --system --no-python-downloads "$PYTHON_VERSION" 2>/dev/null &&
    ! "$uv" python install "$PYTHON_VERSION"; then
    echo "vbuild: error: the runtime image has no Python $PYTHON_VERSION, and uv could not install one"
    echo "vbuild:   On a closed network, set VBUILD_PYTHON_URL to a mirror."
    exit 1
fi
"$uv" venv --quiet --allow-existing --no-python-downloads --python "$PYTHON_VERSION" /opt/venv
