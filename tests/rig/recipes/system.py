"""The builders' operating system: Debian, arranged to be used like AlmaLinux 8."""

from pathlib import Path

from .. import conda, debian
from ..parts import Layer
from ..shell import copy, link, prune, run, write

_TOOLS = ["bzip2", "ca-certificates", "curl", "file", "git", "make", "patch", "unzip", "xz-utils"]
_REPOSITORY = "/srv/rpms"
_POWERTOOLS = "/srv/powertools"

# dnf reads the release from the first package. It also answers for tools that are already there.
_SPEC = """\
Name: standin-release
Version: 8
Release: 1
Summary: The stand-in's base system
License: MIT
AutoReqProv: no
Provides: system-release, system-release(releasever) = 8, /sbin/ldconfig
Provides: bzip2, curl, file, findutils, git, gzip, make, patch, tar, unzip, which, xz
%description
%files

%package -n libyaml
Version: 0.2.5
Summary: YAML parser
AutoReqProv: no
%description -n libyaml
%post -n libyaml -p /sbin/ldconfig
%files -n libyaml
/usr/lib64/libyaml-0.so.2

%package -n libyaml-devel
Version: 0.2.5
Summary: Headers for libyaml
AutoReqProv: no
Requires: libyaml
%description -n libyaml-devel
%files -n libyaml-devel
/usr/include/yaml.h
/usr/lib64/libyaml.so

%package -n openssh-clients
Version: 8.0
Summary: An ssh that says how it was called
AutoReqProv: no
%description -n openssh-clients
%files -n openssh-clients
/usr/bin/ssh

%install
cp -a /tmp/payload/. %{buildroot}
"""


def _system(root: Path) -> None:
    debian.bootstrap(root, "essential", "createrepo-c", "dnf", "locales", "rpm", *_TOOLS)
    _use_lib64(root)
    _make_repository(root)
    _hide_python(root)
    _use_old_bash(root)
    run("chroot", root, "localedef", "-i", "en_US", "-f", "UTF-8", "en_US.UTF-8")
    run("chroot", root, "git", "config", "--system", "safe.directory", "*")
    prune(root, "tmp/*", "var/cache/dnf/*", "usr/bin/apt*", "usr/share/i18n")
    prune(root, "usr/share/perl", "usr/lib/*/perl")


def _use_lib64(root: Path) -> None:
    write(root / "etc/ld.so.conf.d/00-lib64.conf", "/usr/lib64\n")
    # CMake skips lib64 folders where this file exists.
    prune(root, "etc/debian_version")
    # auditwheel copies these into wheels, so they have to be ones that need only an old glibc.
    prune(root, "usr/lib/x86_64-linux-gnu/libgomp.so*")
    runtimes = conda.fetch("libgomp=13", "libgfortran5=13", "libgcc-ng=13.2") / "lib"
    for name in ("libgomp.so.1", "libgfortran.so.5", "libquadmath.so.0"):
        (library,) = runtimes.glob(f"{name}.0.0")
        copy(library, root / "usr/lib64" / name)
    run("chroot", root, "/sbin/ldconfig")


def _use_old_bash(root: Path) -> None:
    """Make bash 4.4 both /bin/bash and /bin/sh, as on AlmaLinux 8."""
    prefix = conda.install(root, "/usr/libexec/bash", "bash=4.4.18")
    prune(prefix, "include", "share", "lib/*.a", "lib/lib*san.*", "lib/libstdc++*")
    for name in ("bash", "sh"):
        link(root / "usr/bin" / name, "/usr/libexec/bash/bin/bash")


def _make_repository(root: Path) -> None:
    yaml = conda.fetch("yaml=0.2.5")
    payload = root / "tmp/payload/usr"
    copy(yaml / "include/yaml.h", payload / "include/yaml.h")
    copy(yaml / "lib/libyaml-0.so.2", payload / "lib64/libyaml-0.so.2")
    link(payload / "lib64/libyaml.so", "libyaml-0.so.2")
    write(payload / "bin/ssh", '#!/bin/sh\necho "stand-in ssh, agent at $SSH_AUTH_SOCK"\n')
    (payload / "bin/ssh").chmod(0o755)
    write(root / "tmp/packages.spec", _SPEC)
    # Debian keeps rpm's database in the home folder, and runs scriptlets in namespaces that a
    # container may not create.
    write(root / "etc/rpm/macros", "%_dbpath /var/lib/rpm\n%__transaction_unshare %{nil}\n")
    write(
        root / "etc/yum.repos.d/standin.repo",
        f"[standin]\nname=Stand-in packages\nbaseurl=file://{_REPOSITORY}\ngpgcheck=0\n"
        # As on PyTorch's builder, -devel packages are in a repository that is not enabled.
        f"[powertools]\nname=PowerTools\nbaseurl=file://{_POWERTOOLS}\nenabled=0\ngpgcheck=0\n",
    )
    macros = ["_topdir /tmp/rpm", f"_rpmdir {_REPOSITORY}", "__os_install_post %{nil}"]
    macros += ["debug_package %{nil}", "_build_id_links none"]
    defines = [f"--define={macro}" for macro in macros]
    run("chroot", root, "rpmbuild", "-bb", *defines, "/tmp/packages.spec")
    (powertools := root / _POWERTOOLS.lstrip("/")).mkdir()
    for package in (root / _REPOSITORY.lstrip("/")).glob("*/*-devel-*.rpm"):
        package.rename(powertools / package.name)
    for repository in (_REPOSITORY, _POWERTOOLS):
        run("chroot", root, "createrepo_c", repository)
    release = f"{_REPOSITORY}/x86_64/standin-release-8-1.x86_64.rpm"
    run("chroot", root, "rpm", "--install", release)


def _hide_python(root: Path) -> None:
    """Leave dnf an interpreter, but keep it off PATH, as AlmaLinux does."""
    hidden = "/usr/libexec/platform-python"
    (root / "usr/bin/python3").resolve().rename(root / hidden.lstrip("/"))
    prune(root, "usr/bin/python3*")
    dnf = (root / "usr/bin/dnf").resolve()
    _, _, script = dnf.read_text().partition("\n")
    dnf.write_text(f"#!{hidden}\n{script}")


SYSTEM = Layer("system", _system)
