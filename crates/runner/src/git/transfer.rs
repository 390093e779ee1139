//! Carrying commits from a mirror to one that cannot reach the forge.

use std::process::Stdio;

use landfall_core::Revision;
use tokio::{io::AsyncWriteExt, process::Child};

use super::Mirror;
use crate::error::{At, Result};

impl Mirror {
    /// A git whose output is a pack of the revision with all its history, which scripts may read.
    pub async fn pack(&self, Revision { head, base, commit }: &Revision) -> Result<Child> {
        let mut git =
            self.git("pack-objects")
                .args(["--revs", "--stdout", "--quiet", "--delta-base-offset"]);
        let mut child = git
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .at("git")?;
        if let Some(mut input) = child.stdin.take() {
            input
                .write_all(format!("{head}\n{base}\n{commit}\n").as_bytes())
                .await
                .at("git")?;
        }
        Ok(child)
    }

    /// A git that takes such a pack as its input, and fails unless it is whole.
    pub fn unpack(&self, origin: &str) -> Result<Child> {
        self.create(origin)?;
        let mut git = self.git("index-pack").args(["--stdin"]);
        git.command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .at("git")
    }
}
