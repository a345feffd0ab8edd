# shellcheck shell=bash
# What the scripts share. Sourced.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PATH=$PATH:/usr/sbin:/sbin

# listed LIST...: the packages in scripts/packages/LIST.txt, one a line.
listed() {
	local list
	for list; do
		sed 's/#.*//; s/[[:space:]]//g; /^$/d' "$root/scripts/packages/$list.txt"
	done | sort -u
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		echo "there is no sudo here; run as root: $*" >&2
		return 1
	fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1) && return
	echo "$output" >&2
	return 1
}

# configure FOLDER OPTION...: sets up a Meson build, or brings its options up to date.
configure() {
	if [[ -f $1/build.ninja ]]; then
		quietly meson configure "$@"
	else
		quietly meson setup "$1" "$root" "${@:2}"
	fi
}

# One build serves the unit tests, the fuzz targets and clang-tidy.
configure_sanitized() {
	local compiler=clang
	! command -v ccache >/dev/null || compiler="ccache clang"
	CC=$compiler configure "$root/build-sanitize" -Dtests=true -Dfuzz=true -Doptimization=1 \
		-Db_sanitize=address,undefined -Db_lundef=false
}
