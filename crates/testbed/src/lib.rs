//! A GitHub Enterprise stand-in on loopback, and a driver that plays a user against any Atlantis-compatible server.
//!
//! [`Hub`] is the stand-in. A [`World`] is a hub with one repository and the servers that listen to it:
//!
//! ```text
//! let world = World::new(binary)?;
//! world.server().flag("automerge", true).start()?;
//! let pull = world.open([("net/main.tf", world.project("net", "one"))])?;
//! assert!(pull.news()?.contains("1 to add"));
//! assert!(pull.say("atlantis apply")?.contains("Apply complete!"));
//! ```
//!
//! A [`Host`] is the stand-in as GitHub or as GitLab, or a real [`Gitea`].

mod git;
mod gitea;
mod host;
pub mod hub;
mod pull;
mod server;
mod world;

use std::{
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub use git::{Entry, Files};
pub use gitea::Gitea;
pub use host::{Host, StandIn, View};
pub use hub::Hub;
pub use pull::Pull;
pub use server::{Launch, Server};
pub use world::{API_SECRET, Gate, REGISTRY, REPO, World};

/// A server under test listens on every interface, so nobody else may know its secrets.
fn new_secret() -> &'static str {
    uuid::Uuid::new_v4().simple().to_string().leak()
}

/// Polls until `probe` gives a value.
pub fn eventually<T>(
    what: &str,
    patience: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < patience, "waited {patience:?} for {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    }
}

/// Runs a program to its end and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.stdin(Stdio::null()).output();
    let done = done.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let program = command.get_program().display();
    let errors = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{program} failed: {}", errors.trim());
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}
