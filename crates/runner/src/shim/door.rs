//! The run's end of the conversation. It is the run's own code that speaks, and it gets nothing but the run's own.

use std::{io, path::Path, sync::Arc};

use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{Order, Report, Request, Subcommand, umask};
use crate::{
    disk,
    supply::{Attempt, Brokered, Call, Caller, Ended, Outlook, Supply},
};

/// Linux takes 2 MB of arguments and variables by default.
const LONGEST_MESSAGE: u64 = 8 << 20;
/// Further commands run unserved.
const MOST_AT_ONCE: usize = 64;

/// Answers shims until it is dropped.
pub struct Door {
    tasks: TaskTracker,
    _open: DropGuard,
}

impl Door {
    pub fn open(socket: &Path, supply: Arc<Supply>) -> io::Result<Self> {
        disk::remove(socket)?;
        let listener = UnixListener::bind(socket)?;
        let (tasks, closed) = (TaskTracker::new(), CancellationToken::new());
        let door = Self {
            tasks: tasks.clone(),
            _open: closed.clone().drop_guard(),
        };
        let places = Arc::new(Semaphore::new(MOST_AT_ONCE));
        let until_closed = closed.clone();
        door.tasks
            .spawn(until_closed.run_until_cancelled_owned(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let Ok(place) = places.clone().try_acquire_owned() else {
                        continue;
                    };
                    let supply = supply.clone();
                    tasks.spawn(closed.clone().run_until_cancelled_owned(async move {
                        Box::pin(converse(stream, &supply)).await;
                        drop(place);
                    }));
                }
            }));
        Ok(door)
    }

    /// Returns once nothing more is written on a shim's behalf.
    pub async fn close(self) {
        let Self { tasks, _open: open } = self;
        drop(open);
        tasks.close();
        tasks.wait().await;
    }
}

async fn converse(stream: UnixStream, supply: &Supply) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let request: Request = receive(&mut stream).await?;
    let dir = request.dir.canonicalize().ok()?;
    if request.terraform != supply.terraform || !supply.owns(&dir) {
        return None;
    }
    let call = Call {
        dir: &dir,
        env: &request.env,
        args: &request.args,
    };
    let mut shim = Shim {
        stream,
        pid: request.pid,
        cancel: supply.cancel().clone(),
    };
    if request.subcommand == Subcommand::Plan {
        supply.note_plan(call);
    }
    match request.subcommand {
        // The server's providers would make their files with other modes.
        Subcommand::Plan if request.umask != umask() => {}
        Subcommand::Plan | Subcommand::Show if !supply.has_broker() => {}
        Subcommand::Init => {
            let _turn = supply.inits.take(&dir).await;
            supply.lay_modules(call).await;
            supply.init(call, &mut shim).await
        }
        Subcommand::Plan => supply.run_brokered(Brokered::Plan, call, &mut shim).await,
        Subcommand::Show => supply.run_brokered(Brokered::Show, call, &mut shim).await,
    }
    Some(())
}

struct Shim {
    stream: BufReader<UnixStream>,
    pid: u32,
    cancel: CancellationToken,
}

impl Caller for Shim {
    async fn attempt(&mut self, attempt: Attempt<'_>) -> Ended {
        let order = Order {
            args: attempt.args,
            set: attempt
                .broker
                .iter()
                .flat_map(|it| it.variables(self.pid))
                .collect(),
            unset: attempt.unset.map(str::to_owned),
            may_be_repeated: attempt.outlook != Outlook::Last,
        };
        let line = serde_json::to_string(&order).expect("it is all text") + "\n";
        // An interrupt goes to Terraform itself, so to the shim it has looked like a failure.
        if self.cancel.is_cancelled() || self.stream.write_all(line.as_bytes()).await.is_err() {
            return Ended::Stopped;
        }
        loop {
            match receive(&mut self.stream).await {
                Some(Report::Started(pid)) => {
                    attempt.broker.iter().for_each(|it| it.admission()(pid))
                }
                Some(Report::Succeeded) => return Ended::Succeeded,
                Some(Report::Failed { output }) => {
                    let output = crate::without_colours(&output).into_owned();
                    return Ended::Failed { output };
                }
                Some(Report::Stopped) | None => return Ended::Stopped,
            }
        }
    }
}

async fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Option<T> {
    let mut line = Vec::new();
    stream
        .take(LONGEST_MESSAGE)
        .read_until(b'\n', &mut line)
        .await
        .ok()?;
    serde_json::from_slice(&line).ok()
}
