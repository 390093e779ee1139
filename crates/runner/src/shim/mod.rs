//! The `terraform` on a run's `PATH`, through which scripts and Terragrunt get what a built-in step gets.
//!
//! It is this program, started by a `#!` line. For `init`, `plan` and `show` it asks the run how to start the real
//! Terraform, and does so as its parent. For anything else, or with nobody to ask, it becomes the real one.

mod door;
mod program;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub use door::Door;
pub use program::main;
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    error::{At, Result},
    host::Env,
};

/// The first argument with which the program is to call [`main`].
pub const SUBCOMMAND: &str = "--shim";
/// Names the run's socket.
pub const SOCKET: &str = "LANDFALL_SOCKET";
/// Older kernels read no more of a `#!` line.
const LONGEST_LINE: usize = 127;

/// Messages are lines of JSON. This one opens the conversation.
#[derive(Serialize, Deserialize)]
struct Request {
    terraform: PathBuf,
    subcommand: Subcommand,
    args: Vec<String>,
    dir: PathBuf,
    env: Env,
    pid: u32,
    umask: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Subcommand {
    Init,
    Plan,
    Show,
}

/// Each starts Terraform once more. The run hangs up when the last outcome stands.
#[derive(Default, Serialize, Deserialize)]
struct Order {
    args: Vec<String>,
    set: Env,
    unset: Option<String>,
    /// Its output is held back, so that the script sees one attempt's alone.
    may_be_repeated: bool,
}

#[derive(Serialize, Deserialize)]
enum Report {
    Started(u32),
    Succeeded,
    Failed { output: String },
    Stopped,
}

/// This process's. The system call could only tell it by changing it.
fn umask() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find(|it| it.starts_with("Umask:"))
        .map(str::to_owned)
}

/// Makes a folder with a shim for each of the links to `terraform` in `links`. `None` if `program` cannot be named in a
/// `#!` line.
pub fn install(program: &Path, links: &Path, terraform: &Path) -> Result<Option<PathBuf>> {
    let line = format!("#!{} {SUBCOMMAND}", program.display());
    if line.len() > LONGEST_LINE || line.split_whitespace().count() != 2 || !program.is_file() {
        return Ok(None);
    }
    let text = format!("{line}\n{}", terraform.display());
    let dir = links.join("served");
    for link in
        disk::entries(links).filter(|it| it.is_symlink() && !disk::name(it).starts_with('.'))
    {
        let shim = dir.join(disk::name(&link));
        if disk::read_text(&shim).as_ref() != Some(&text) {
            let draft = dir.join(disk::random_name());
            disk::write_atomically(&draft, &text)?;
            fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))
                .and_then(|()| fs::rename(&draft, &shim))
                .at(&shim)?;
        }
    }
    Ok(Some(dir))
}
