# Each RUN that downloads sources this file. It sets up indexes, certificates and logins, and defines
# the functions that the Dockerfiles call. It is POSIX shell, because runtime images use it too.
# Every layer depends on this file, so a change to it reinstalls torch.

export UV_LINK_MODE=copy UV_NO_CONFIG=1 UV_NO_PROGRESS=1
# A URL may hold a token. So the runtime image gets its URLs in a file, and vbuild sends a secret.
for urls in /opt/vbuild/urls.sh /run/secrets/vbuild-urls; do if [ -r $urls ]; then . $urls; fi; done
case $PATH in *:/opt/vbuild/bin:*) ;; *) PATH=/opt/vbuild/bin:$PATH ;; esac
# PyTorch's builder has conda, and CMake looks for libraries beside each folder on PATH.
if [ -e /opt/vbuild/python ]; then PATH=$(echo "$PATH" | sed 's|:/opt/conda/[^:]*||g'); fi
if [ -n "$VBUILD_INDEX_URL" ]; then
    export PIP_INDEX_URL="$VBUILD_INDEX_URL" UV_DEFAULT_INDEX="$VBUILD_INDEX_URL"
fi
if [ -n "$VBUILD_EXTRA_INDEX_URL" ]; then
    export PIP_EXTRA_INDEX_URL="$VBUILD_EXTRA_INDEX_URL" UV_INDEX="$VBUILD_EXTRA_INDEX_URL"
fi
if [ -f /run/secrets/ca-bundle ]; then
    ca=/run/secrets/ca-bundle
    export SSL_CERT_FILE=$ca PIP_CERT=$ca REQUESTS_CA_BUNDLE=$ca CURL_CA_BUNDLE=$ca
    export GIT_SSL_CAINFO=$ca CARGO_HTTP_CAINFO=$ca
    # Only root can read a secret, so apt must not drop its privileges.
    dnf_ca=--setopt=sslcacert=$ca apt_ca="-o Acquire::https::CaInfo=$ca -o APT::Sandbox::User=root"
fi
if [ -f /run/secrets/netrc ]; then export NETRC=/run/secrets/netrc; fi
if [ -f /run/secrets/known_hosts ]; then
    export GIT_SSH_COMMAND="${GIT_SSH_COMMAND:-ssh -o UserKnownHostsFile=/run/secrets/known_hosts}"
fi

# blanked COMMAND...: print *** in place of each secret. The engine keeps a RUN's output.
blanked() {
    hidden=$(ls /run/secrets 2>/dev/null | grep -vx ca-bundle || env | grep -c '://.*:.*@' || true)
    if [ ! -f /run/vbuild/redact.py ] || [ "$hidden" = 0 ]; then "$@"; return; fi
    end=::$$::end::
    { ("$@") && echo "${end}0" || echo "$end$?"; } 2>&1 |
        /opt/venv/bin/python -IS /run/vbuild/redact.py "$end"
}

# download URL HASH FILE: a URL that ends with #sha256=HASH replaces the pinned hash.
download() {
    case $1 in *#sha256=*) wanted=${1##*#sha256=} ;; *) wanted=$2 ;; esac
    curl -fsSL --retry 3 ${NETRC:+--netrc-file "$NETRC"} -o "$3" "${1%%#*}" || return
    found=$(sha256sum <"$3" | cut -d ' ' -f 1)
    [ "$found" = "$(echo "$wanted" | tr A-F a-f)" ] && return
    echo "The download has the SHA-256 $found, not $wanted."
    echo "If it is a build of your own, end its URL with #sha256=ITS_HASH."
    return 1
}

# Make /opt/vbuild/python the Python that runs vbuild's own programs.
link_own_python() {
    for folder in /opt/python/cp31[2-9]-cp31? /opt/python/cp31[01]-cp31?; do
        if [ -d "$folder" ]; then mkdir -p /opt/vbuild && ln -s "$folder" /opt/vbuild/python; return; fi
    done
    echo "This is not a manylinux image: /opt/python has no Python 3.10 or newer."
    return 1
}

# pip_install FOLDER REQUIREMENT...: for the steps before there is a uv.
pip_install() {
    PIP_ROOT_USER_ACTION=ignore /opt/vbuild/python/bin/python -m pip install \
        --disable-pip-version-check --no-cache-dir --no-compile --target "$@"
}

# compile_stdlib PYTHON: manylinux ships no bytecode.
compile_stdlib() {
    stdlib=$("$1" -c 'import os; print(os.path.dirname(os.__file__))') || return
    unused='/(tests?|site-packages|idlelib|lib2to3|tkinter|encodings)/'
    "$1" -m compileall -q -j0 -x "$unused" "$stdlib" >/dev/null || true
}

prepare_builder() {
    link_own_python && compile_stdlib /opt/vbuild/python/bin/python || return
    # pip's CA certificates are saved for a runtime image that has none.
    where='from pip._vendor import certifi; print(certifi.where())'
    cp "$(/opt/vbuild/python/bin/python -c "$where")" /opt/vbuild/certificates.pem || return
    # Most -devel packages are in PowerTools (CRB on EL9), which PyTorch's builder leaves disabled.
    find /etc -maxdepth 2 -name '*.repo' -exec \
        sed -i -E '/^\[(powertools|crb)\]/I,/^\[/s/^enabled *= *0/enabled=1/' {} +
}

# Take the image's ccache if it is 4.12.3 or newer. Older releases cannot cache the nvcc commands
# that CMake and torch generate.
install_ccache() {
    mkdir /opt/vbuild/ccache
    if printf '4.12.3\n%s\n' "$(ccache --version 2>/dev/null | sed -n '1s/.* //p')" | sort -CV; then
        ln -s "$(command -v ccache)" /opt/vbuild/ccache/ccache
    else
        release=https://github.com/ccache/ccache/releases/download/v$VBUILD_CCACHE_VERSION
        url=$release/ccache-$VBUILD_CCACHE_VERSION-linux-$(uname -m)-musl-static.tar.gz
        download "${VBUILD_CCACHE_URL:-$url}" "$VBUILD_CCACHE_SHA256" /tmp/ccache.tar &&
            tar --no-same-owner --strip-components=1 -C /opt/vbuild/ccache -xf /tmp/ccache.tar &&
            rm /tmp/ccache.tar
    fi && /opt/vbuild/ccache/ccache --print-version
}

# install_rust RUSTUP_VERSION OPTION...: a mirror's URL may end with the hash of its rustup-init.
install_rust() {
    mirror=${VBUILD_RUST_URL:-https://static.rust-lang.org} && server=${mirror%%#*}
    export RUSTUP_DIST_SERVER="${server%/}" RUSTUP_HOME=/opt/vbuild/rust/rustup CARGO_HOME=/opt/vbuild/rust/cargo
    url=$RUSTUP_DIST_SERVER/rustup/archive/$1/$(uname -m)-unknown-linux-gnu/rustup-init${mirror#"$server"}
    shift
    download "$url" "$VBUILD_RUSTUP_SHA256" /tmp/rustup-init && chmod +x /tmp/rustup-init &&
        /tmp/rustup-init -y --no-modify-path "$@" && rm /tmp/rustup-init
}

# image_python VERSION: print the path of the image's own Python of that version.
image_python() {
    tag=$(echo "$1" | tr -d .) && python=/opt/python/cp${tag%t}-cp${tag}/bin/python
    if [ -x "$python" ]; then echo "$python"; return; fi
    echo "The builder image has no Python $1 at $python. It has:" $(ls /opt/python) >&2
    return 1
}

# link_pip PYTHON: give /opt/venv that Python's pip, or a script's `pip install` would go elsewhere.
link_pip() {
    pip=$("$1" -c 'import pip; print(pip.__path__[0])' 2>/dev/null) || return 0
    ln -s "$pip" /opt/venv/lib/*/site-packages/ &&
        printf '#!/bin/sh\nexec /opt/venv/bin/python -m pip "$@"\n' >/opt/venv/bin/pip &&
        chmod +x /opt/venv/bin/pip && ln -s pip /opt/venv/bin/pip3
}

# install_requirements [--OPTION]... FILE...: `uv pip install`, which keeps the variant's torch.
install_requirements() {
    options=
    while case $1 in -*) true ;; *) false ;; esac; do options="$options $1" && shift; done
    list=$(mktemp) && cat "$@" >"$list" || return
    if [ -s "$list" ]; then
        keep_torch "$list" && uv pip install --python /opt/venv $options $on_torch -r "$list" &&
            match_torch || return
    fi
    rm "$list"
}

# As a constraint, the variant's torch selects the releases of other packages that were built for it.
if [ -s /opt/vbuild/torch.txt ]; then on_torch="--constraint /opt/vbuild/torch.txt"; fi

from_torch_index() {
    UV_INDEX=$VBUILD_TORCH_INDEX_URL uv pip install --python /opt/venv --compile-bytecode $on_torch "$@"
}

# PyPI has these for one CUDA release only, so they come from torch's index.
companions() {
    uv pip freeze -q --python /opt/venv | grep -E '^(torch(vision|audio|codec)|xformers)==[^+]*$'
}

# keep_torch FILE: drop the file's own pin of torch, and install the companions that it names.
keep_torch() {
    if [ -z "$on_torch" ]; then return 0; fi
    sed -i -E '/^torch([^a-z0-9_.-]|$)/Id' "$1"
    if named=$(grep -iE '^torch(vision|audio|codec)([^a-z0-9_.-]|$)' "$1"); then
        printf '%s\n' "$named" | from_torch_index -r - || return
    fi
    matched=$(companions || true)
}

# match_torch: replace the companions that have come from PyPI since then with the same releases.
# One that stays must be for torch's CUDA release, or the checks fail.
match_torch() {
    if [ -z "$on_torch" ]; then return 0; fi
    for pin in $(companions | grep -vxF "$matched"); do
        from_torch_index --no-deps --reinstall "$pin" || echo "torch's index has no $pin, so PyPI's stays."
    done
}
