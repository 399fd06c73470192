#!/bin/sh
# Unpacks qemu and an aarch64 Python into the folder $1, with the engine's dependencies.
# It needs Debian's apt and the pip $2, but not root: nothing is installed on the system.
set -eu
mkdir -p "$1"
home=$(cd "$1" && pwd)
pip=$2

unpack() {
    architecture=$1
    shift
    state="$home/apt"
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    : > "$state/status"
    cat > "$state/apt.conf" <<CONF
APT::Architecture "$architecture";
APT::Architectures { "$architecture"; };
APT::Sandbox::User "$(id -un)";
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
CONF
    apt-get -qq -c "$state/apt.conf" update
    apt-get -qq -c "$state/apt.conf" install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$home/$architecture"; done
    rm -r "$state"
}

host=$(dpkg --print-architecture)
unpack "$host" qemu-user-static
unpack arm64 python3 libstdc++6
[ -e "$home/arm64/lib" ] || ln -s usr/lib "$home/arm64/lib"

# The engine starts its compilers as `sys.executable`, so that has to name this script.
cat > "$home/python.new" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$home/arm64/usr" PYTHONPATH="$home/packages\${PYTHONPATH:+:\$PYTHONPATH}"
exec "$home/$host/usr/bin/qemu-aarch64-static" -L "$home/arm64" -0 "$home/python" "$home/arm64/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$home/python.new"

version=$("$home/python.new" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
"$pip" install --quiet --no-warn-conflicts --upgrade --target "$home/packages" --python-version "$version" \
    --only-binary :all: --platform manylinux2014_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux_2_28_aarch64 \
    $("$home/python.new" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')
mv "$home/python.new" "$home/python"
