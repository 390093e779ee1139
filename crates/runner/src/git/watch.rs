//! Runs a git that talks to another machine, and stops it when that falls silent.

use std::{
    io,
    process::{Output, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, process::Command};

/// What git reports once it has the whole pack. The work after that is local, and may be long and quiet.
const RECEIVED: &str = "Receiving objects: 100%";
const PROGRESS: [&str; 3] = ["remote: Enumerating objects", "remote: Total ", "From "];

/// Git leaves its helpers, such as ssh, behind when it is killed alone.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self
            .0
            .map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// Fails with [`io::ErrorKind::TimedOut`] when git has written nothing for `patience`, so a fetch needs `--progress`.
/// Those reports are left out of the result. The command must start as the leader of a process group.
pub async fn output(command: &mut Command, patience: Duration) -> io::Result<Output> {
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut out = child.stdout.take().expect("it is piped");
    let mut err = child.stderr.take().expect("it is piped");
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let (mut out_is_open, mut err_is_open, mut has_received) = (true, true, false);
    while out_is_open || err_is_open {
        let seen = stderr.len().saturating_sub(RECEIVED.len());
        tokio::select! {
            read = out.read_buf(&mut stdout), if out_is_open => out_is_open = read? > 0,
            read = err.read_buf(&mut stderr), if err_is_open => err_is_open = read? > 0,
            () = tokio::time::sleep(patience), if !has_received => {
                let why = format!("the host has sent nothing for {} seconds", patience.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
        }
        has_received |= String::from_utf8_lossy(&stderr[seen..]).contains(RECEIVED);
    }
    let status = child.wait().await?;
    group.0 = None;
    Ok(Output {
        status,
        stdout,
        stderr: without_progress(&String::from_utf8_lossy(&stderr)).into_bytes(),
    })
}

fn without_progress(text: &str) -> String {
    // A report ends in a carriage return, and the next text overwrites it.
    let shown = text.lines().filter_map(|line| line.rsplit('\r').next());
    let is_progress = |line: &str| {
        line.trim_end().ends_with(", done.") || PROGRESS.iter().any(|it| line.starts_with(it))
    };
    let lines: Vec<_> = shown.filter(|line| !is_progress(line)).collect();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::{io::Read, net::TcpListener};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(2);

    #[tokio::test]
    async fn a_git_that_hears_nothing_is_stopped_with_its_helper() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/x.git", silent.local_addr().unwrap());
        let mut git = Command::new("git");
        git.args(["ls-remote", &url]).env("no_proxy", "*");
        let error = output(git.process_group(0), PATIENCE).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        let (mut connection, _) = silent.accept().unwrap();
        connection.set_read_timeout(Some(5 * PATIENCE)).unwrap();
        connection
            .read_to_end(&mut Vec::new())
            .expect("the helper has hung up");
    }

    #[tokio::test]
    async fn progress_and_work_on_what_has_arrived_may_take_longer() {
        let script = format!(
            "for n in 1 2 3 4 5; do printf 'Receiving objects: 1%%\\r'; sleep 0.5; done; \
             echo '{RECEIVED} (3/3), done.'; sleep 2.5; echo 'fatal: no'"
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("({script}) >&2")]);
        let output = output(shell.process_group(0), PATIENCE).await.unwrap();
        assert_eq!(output.stderr, b"fatal: no");
    }
}
