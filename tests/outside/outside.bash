# shellcheck shell=bash
# Fetches Debian trixie's packages into $PEERS (build-peers), and leaves the system's apt alone.
# Each function prints the directory that it filled, and fetches nothing once that exists:
#
#   source=$(trixie_source libfabric)    # the source tree, with Debian's patches applied
#   root=$(trixie_binary libopenmpi-dev) # the package's files, such as $root/usr/include
PEERS=$(realpath -m "${PEERS:-$(dirname "${BASH_SOURCE[0]}")/../../build-peers}")

trixie_apt() {
  local state=$PEERS/trixie/apt
  apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$state" \
    -o APT::Sandbox::User="$(id -un)" "$@"
}

# Reads trixie's package lists from the mirror that the system uses.
trixie_update() {
  local state=$PEERS/trixie/apt key=/usr/share/keyrings/debian-archive-keyring.gpg mirror
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  if [[ -z $mirror ]]; then
    echo "apt knows no Debian mirror; this needs Debian, after apt-get update" >&2
    return 1
  fi
  mkdir -p "$state/lists/partial"
  printf "%s [signed-by=$key] %s trixie main\n" deb "$mirror" deb-src "$mirror" >"$state/sources.list"
  trixie_apt update --error-on=any
}

# apt has checked the files against the archive's signature, so the uploader's is not needed.
unpack_source() {
  trixie_apt source --download-only "$1" && dpkg-source -q --no-check -x ./*.dsc unpacked
}

unpack_binary() { trixie_apt download "$1" && dpkg-deb -x ./*.deb unpacked; }

# trixie_fetch source|binary PACKAGE. The directory appears only when it is complete.
trixie_fetch() (
  local directory=$PEERS/trixie/$1/$2
  mkdir -p "$PEERS/trixie/$1" && exec 9>"$PEERS/trixie/lock" && flock 9 || exit
  if [[ ! -d $directory ]]; then
    download=$(mktemp -d "$directory.XXXXXX") || exit
    trap 'rm -rf "$download"' EXIT
    { cd "$download" && trixie_update && "unpack_$1" "$2" && mv unpacked "$directory"; } >&2 || exit
  fi
  echo "$directory"
)

trixie_source() { trixie_fetch source "$1"; }
trixie_binary() { trixie_fetch binary "$1"; }
