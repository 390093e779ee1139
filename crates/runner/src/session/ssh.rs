//! ssh finds `~/.ssh` through the password file, and so would not see a run's own home.

use std::{
    env,
    path::{Path, PathBuf},
};

pub const PROGRAMS: [&str; 3] = ["ssh", "scp", "sftp"];
/// Names the private home while `HOME` is the operator's.
pub const HOME_VARIABLE: &str = "LANDFALL_HOME";

/// Gives the real program the configuration that it would read if `$HOME` were the user's own. A `-F` among the
/// arguments outranks it.
const WRAPPER: &str = r#"#!/bin/sh
HOME=${LANDFALL_HOME:-$HOME}
[ -d "$HOME/.ssh" ] || exec @PROGRAM@ "$@"
config=${TMPDIR:-/tmp}/.ssh-config.$$
{
  if [ -r "$HOME/.ssh/config" ]; then
    sed -E '/^[[:space:]]*(identity(file|agent)|certificatefile|userknownhostsfile|controlpath)/Is#([[:space:]="])(~|%d)/#\1${HOME}/#g' "$HOME/.ssh/config"
  fi
  printf '\n%s' 'Match all' 'Include /etc/ssh/ssh_config' 'Match all' \
    'UserKnownHostsFile ${HOME}/.ssh/known_hosts ${HOME}/.ssh/known_hosts2 ~/.ssh/known_hosts'
  for key in rsa ecdsa ecdsa_sk ed25519 ed25519_sk dsa; do
    if [ -e "$HOME/.ssh/id_$key" ]; then printf '\nIdentityFile ${HOME}/.ssh/id_%s' "$key"; fi
  done
  echo
} > "$config"
exec @PROGRAM@ -F "$config" "$@"
"#;

/// `None` if the program is not on `path`.
pub fn wrapper(name: &str, path: &str) -> Option<String> {
    let is_program = |path: &PathBuf| path.is_absolute() && path.is_file();
    let program = env::split_paths(path)
        .map(|dir| dir.join(name))
        .find(is_program)?;
    let quoted = shlex::try_quote(Path::to_str(&program)?).ok()?;
    Some(WRAPPER.replace("@PROGRAM@", &quoted))
}
