//! Carrying commits from a mirror to one that cannot reach the forge.

use std::{fs::File, process::Stdio};

use landfall_core::{Revision, Sha};
use tokio::{io::AsyncWriteExt, process::Child};

use super::Mirror;
use crate::error::{At, Error, Result};

const PACK: [&str; 4] = ["--revs", "--stdout", "--quiet", "--delta-base-offset"];

impl Mirror {
    /// A git whose output is a pack of the revision with all its history, which scripts may read.
    pub async fn pack(&self, Revision { head, base, commit }: &Revision) -> Result<Child> {
        let mut git = self.git("pack-objects").args(PACK);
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

    /// Writes a pack of commits or annotated tags to `file`, with their history but for that of `known`.
    pub(crate) async fn pack_into(
        &self,
        ids: &[Sha],
        known: Option<&Sha>,
        file: File,
    ) -> Result<()> {
        let lines = ids.iter().map(|id| format!("{id}\n"));
        let lines: String = lines.chain(known.map(|id| format!("^{id}\n"))).collect();
        let mut git = self.git("pack-objects").args(PACK);
        git = git.input(&self.host, lines.as_bytes())?;
        // `output` would put a pipe in the file's place.
        let status = git.command.stdout(file).status().await.at("git")?;
        if !status.success() {
            return Err(Error(format!("git pack-objects failed: {status}")));
        }
        Ok(())
    }

    /// Takes in what [`Mirror::pack_into`] wrote.
    pub(crate) async fn unpack_from(&self, ids: &[Sha], file: File) -> Result<()> {
        self.create(&self.url().unwrap_or_default())?;
        let mut git = self.git("index-pack").args(["--stdin"]);
        git.command.stdin(file);
        git.run().await?;
        ids.iter()
            .try_for_each(|id| self.keep(&format!("fetched/{id}"), id))
    }
}
