//! A sleeping shell beside each step, for the case that the server dies and the step does not.
//!
//! It holds the step's pipes open, and throws away what comes through them from then on. Otherwise Terraform would die of
//! SIGPIPE at its next line, with its state unwritten and its lock held. It also stops a plan, which nobody will read.

use std::{io, os::fd::BorrowedFd, process::Stdio, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use super::{
    KillPolicy, Session,
    process_tree::{MARKER, keeper_of},
};

const SCRIPT: &str = include_str!("keeper.sh");
/// The script's pause between two looks at the step's processes.
const ROUND: Duration = Duration::from_millis(200);

/// What to do if the server dies.
#[derive(Clone, Copy)]
pub enum Order {
    /// Let the step run to its end.
    Drain,
    Interrupt,
    /// Terraform has had its one SIGINT. End the rest of the step when that is gone.
    Finish,
}

impl Order {
    fn word(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::Interrupt => "interrupt",
            Self::Finish => "finish",
        }
    }
}

/// Dropping it counts as the server's death. It is empty where no shell could be started.
pub struct Keeper(Option<Child>);

impl Keeper {
    /// `step` leads the step's processes.
    pub fn start(
        session: &Session,
        step: u32,
        output: BorrowedFd,
        value: Option<BorrowedFd>,
    ) -> Self {
        let (order, rounds) = match session.kill_policy {
            KillPolicy::NeverKill => (Order::Drain, "never".to_owned()),
            KillPolicy::KillAfterGrace => {
                let rounds = session.host.settings.cancel_grace.div_duration_f64(ROUND);
                (Order::Interrupt, rounds.ceil().to_string())
            }
        };
        let start = || -> io::Result<Child> {
            let value = value.map(|it| it.try_clone_to_owned()).transpose()?;
            Command::new("/bin/sh")
                .args([
                    "-c",
                    SCRIPT,
                    "keeper",
                    order.word(),
                    &step.to_string(),
                    &rounds,
                ])
                .env_clear()
                .envs(session.host.env.get_key_value("PATH"))
                .env(MARKER, keeper_of(&session.room.marker))
                .current_dir("/")
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(output.try_clone_to_owned()?)
                .stderr(value.map_or_else(Stdio::null, Stdio::from))
                .spawn()
        };
        let warn = |error: &io::Error| tracing::warn!(%error, "cannot start /bin/sh, so this step would not outlive the server");
        Self(start().inspect_err(warn).ok())
    }

    pub async fn order(&mut self, order: Order) {
        if let Some(orders) = self.0.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            let _ = orders
                .write_all(format!("{}\n", order.word()).as_bytes())
                .await;
        }
    }

    /// Once nothing can write to the step's output.
    pub async fn dismiss(self) {
        if let Some(mut shell) = self.0 {
            let _ = shell.kill().await;
        }
    }
}
