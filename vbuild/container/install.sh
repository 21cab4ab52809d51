# Install the programs of the vbuild that this file is in, if they are those of $VBUILD_PROGRAMS.
# They go to /opt/vbuild for this stage, and to /vbuild/programs for other stages to copy.
# Status 3 says that the image cannot run them.

here=$(dirname "$0")
. "$here/env.sh" && link_own_python || exit 3
cd "$here/../.." && exec /opt/vbuild/python/bin/python -BS -m vbuild.common.protocol.programs /opt/vbuild /vbuild/programs
