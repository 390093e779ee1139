# shellcheck shell=bash
# Sourced by the other scripts. Installs the real programs that tests and benchmarks run, once, into a cache outside
# the work tree (LANDFALL_TEST_CACHE), and puts them on PATH.

cache=${LANDFALL_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/landfall-test}
mkdir -p "$cache/bin"
export PATH=$cache/bin:$PATH
export LANDFALL_TEST_PROVIDERS=$cache/providers LANDFALL_TEST_OCTOKIT=$cache/octokit
export LANDFALL_TEST_OIDC=$cache/oidc-provider-9.16.1
export CHECKPOINT_DISABLE=1 AWS_EC2_METADATA_DISABLED=true

have() { command -v "$1" >/dev/null; }

fail() {
  echo "error: $*" >&2
  exit 1
}

# Fails where that would need a password.
debian_install() {
  have apt-get && [ "$(id -u)" = 0 ] && apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# conda_package NAME[=VERSION] [OPTION]: installs it from conda-forge and leaves its folder in $prefix.
conda_package() {
  prefix=$cache/packages/${1/=/-}
  [ -e "$prefix/.complete" ] && return
  local conda
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  if [ -z "$conda" ]; then
    conda=micromamba
    { have brew && brew install micromamba; } || debian_install micromamba ||
      fail "$1 comes from conda-forge. Install micromamba, mamba or conda, and run this again."
  fi
  echo "Installing $1" >&2
  rm -rf "$prefix"
  "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" "$@" >/dev/null
  touch "$prefix/.complete"
}

# program PACKAGE=VERSION BINARY NAME...: puts a self-contained binary on PATH under each name.
program() {
  local binary=$2 name
  conda_package "$1" --no-deps
  for name in "${@:3}"; do
    [ "$cache/bin/$name" -ef "$prefix/bin/$binary" ] || ln -f "$prefix/bin/$binary" "$cache/bin/$name"
  done
}

# any_version COMMAND PACKAGE: for a tool that the machine may well have.
any_version() {
  have "$1" && return
  conda_package "$2"
  PATH=$PATH:$prefix/bin
}

# provider NAME VERSION: adds it to the folder that tests serve as a network mirror.
provider() {
  local folder=$LANDFALL_TEST_PROVIDERS/hashicorp/$1 binary platform archive file versions=
  [ -e "$folder/$2.json" ] && return
  any_version zip zip
  conda_package "terraform-provider-$1=$2" --no-deps
  binary=$(find "$prefix" -type f -name "terraform-provider-$1_v*" | head -n 1)
  platform=$(basename "$(dirname "$binary")")
  archive=terraform-provider-$1_$2_$platform.zip
  mkdir -p "$folder"
  # Terraform hashes the binary in every command, and released providers carry no symbols.
  strip -o "$folder/${binary##*/}" "$binary" 2>/dev/null || cp "$binary" "$folder"
  (cd "$folder" && rm -f "$archive" && zip -q -1 --move "$archive" "${binary##*/}")
  for file in "$folder"/*.zip; do
    versions+=${versions:+,}\"$(echo "${file##*/}" | cut -d _ -f 2)\":{}
  done
  echo "{\"versions\":{$versions}}" >"$folder/index.json"
  echo "{\"archives\":{\"$platform\":{\"url\":\"$archive\"}}}" >"$folder/$2.json"
}

# octokit NAME VERSION FILE: unpacks one file of an npm package that GitHub publishes.
octokit() {
  local folder=$LANDFALL_TEST_OCTOKIT/$1 archive
  [ -e "$folder/$2" ] && return
  any_version npm nodejs
  echo "Installing @octokit/$1" >&2
  mkdir -p "$folder"
  archive=$folder/$(cd "$folder" && npm pack --silent "@octokit/$1@$2")
  tar -xzf "$archive" -C "$folder" --strip-components 1 "package/$3"
  rm "$archive"
  touch "$folder/$2"
}

# Installs a certified OpenID Connect provider, with the types that check the script which starts it.
oidc_provider() {
  any_version npm nodejs
  [ -e "$LANDFALL_TEST_OIDC/.complete" ] && return
  echo "Installing oidc-provider" >&2
  npm install --silent --ignore-scripts --prefix "$LANDFALL_TEST_OIDC" \
    "oidc-provider@${LANDFALL_TEST_OIDC##*-}" @types/oidc-provider@9.16.1 @types/node@22.20.8
  touch "$LANDFALL_TEST_OIDC/.complete"
}

# Exports LANDFALL_TEST_POSTGRES_BIN.
postgres_programs() {
  local initdb
  debian_initdb() { find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1 | grep .; }
  if initdb=$(debian_initdb || command -v initdb || { debian_install postgresql >&2 && debian_initdb; }); then
    prefix=$(dirname "$initdb")
  else
    conda_package postgresql
    prefix=$prefix/bin
  fi
  export LANDFALL_TEST_POSTGRES_BIN=$prefix
}

program terraform=1.15.5 terraform terraform terraform1.15.5
provider null 3.2.4
