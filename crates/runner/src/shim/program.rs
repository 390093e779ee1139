//! The shim's own process. To its caller it must look like Terraform: the same output, status and answer to signals.

use std::{
    env,
    ffi::OsString,
    fs,
    future::poll_fn,
    io::{self, Write},
    os::unix::{
        fs::FileTypeExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{self, ExitCode, ExitStatus, Stdio},
    task::Poll,
};

use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::{ChildStdout, Command},
    signal::unix::{self, SignalKind},
};

use super::{Order, Report, Request, SOCKET, Subcommand, umask};

/// Enough for `init` to name every provider that it looks for.
const LONGEST_REPORT: usize = 1 << 20;
/// Lines that say nothing of the result, and so need not be held back.
const PROGRESS: [&str; 6] = [
    ": Refreshing state...",
    ": Reading...",
    ": Still reading...",
    ": Read complete after",
    ": Preparing import...",
    "Acquiring state lock.",
];

/// `args` are the shim's own path, and then Terraform's arguments.
pub fn main(mut args: impl Iterator<Item = OsString>) -> ExitCode {
    let run = || -> io::Result<ExitCode> {
        let shim = fs::read_to_string(args.next().unwrap_or_default())?;
        let (_, terraform) = shim.split_once('\n').ok_or(io::ErrorKind::InvalidData)?;
        let args: Vec<_> = args.collect();
        if let Some((socket, request)) = env::var_os(SOCKET).zip(Request::of(terraform, &args)) {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()?;
            let options = &args[..args.len() - request.args.len()];
            if let Some(status) = runtime.block_on(converse(socket.into(), &request, options))? {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(ExitCode::from(code.unwrap_or(1) as u8));
            }
        }
        Err(process::Command::new(terraform).args(args).exec())
    };
    run().unwrap_or_else(|error| {
        eprintln!("Error: cannot start Terraform: {error}");
        ExitCode::from(126)
    })
}

impl Request {
    /// `None` for a command that gains nothing.
    fn of(terraform: &str, args: &[OsString]) -> Option<Self> {
        let words: Vec<_> = args.iter().map(|it| it.to_str()).collect::<Option<_>>()?;
        let (dir, words) = match words.first()?.strip_prefix("-chdir=") {
            Some(dir) => (dir, &words[1..]),
            None => (".", &words[..]),
        };
        let subcommand = match *words.first()? {
            "init" => Subcommand::Init,
            "plan" => Subcommand::Plan,
            "show" => Subcommand::Show,
            _ => return None,
        };
        let variable = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let request = Self {
            umask: umask(),
            terraform: terraform.into(),
            subcommand,
            args: words[1..].iter().map(|word| (*word).to_owned()).collect(),
            dir: env::current_dir().ok()?.join(dir),
            env: env::vars_os().map(variable).collect::<Option<_>>()?,
            pid: process::id(),
        };
        let asks_for_help = words
            .iter()
            .any(|it| ["-h", "-help", "--help"].contains(it));
        (!asks_for_help && !request.has_private_input()).then_some(request)
    }

    /// A second attempt would find a pipe empty, and the broker's providers do not have this process's descriptors.
    fn has_private_input(&self) -> bool {
        const DESCRIPTORS: [&str; 3] = ["/dev/stdin", "/dev/fd/", "/proc/self/fd/"];
        let is_pipe = |word: &String| {
            let path = self.dir.join(word.rsplit('=').next().unwrap_or_default());
            fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo())
        };
        let mut texts = self.args.iter().chain(self.env.values());
        let is_off = |text: &str| ["0", "false"].contains(&text);
        let mut switches = self
            .args
            .iter()
            .filter_map(|it| it.trim_start_matches('-').strip_prefix("input"));
        let may_ask = match switches.next_back() {
            Some(switch) => !is_off(switch.trim_start_matches('=')),
            None => !self.env.get("TF_INPUT").is_some_and(|it| is_off(it)),
        };
        let has_answers =
            fs::metadata("/dev/stdin").is_ok_and(|it| !it.file_type().is_char_device());
        (may_ask && has_answers)
            || self.args.iter().any(is_pipe)
            || texts.any(|text| DESCRIPTORS.iter().any(|it| text.contains(it)))
    }
}

/// `None` if the run has given no order. `options` end with the subcommand.
async fn converse(
    socket: PathBuf,
    request: &Request,
    options: &[OsString],
) -> io::Result<Option<ExitStatus>> {
    // Whatever stops a run tells Terraform from its wrappers by name.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"landfall")?;
    let Ok(stream) = UnixStream::connect(socket).await else {
        return Ok(None);
    };
    let mut run = Run(BufReader::new(stream));
    run.send(request).await;
    let Some(mut order) = run.next_order().await else {
        return Ok(None);
    };
    let mut signals = Signals::catch()?;
    loop {
        let mut terraform = Command::new(&request.terraform);
        terraform
            .args(options)
            .args(&order.args)
            .args(&request.args)
            .envs(&order.set);
        order
            .unset
            .iter()
            .for_each(|name| _ = terraform.env_remove(name));
        if order.may_be_repeated {
            terraform.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let ran = attempt(terraform, &mut run, &mut signals).await?;
        run.send(&ran.report(request)).await;
        let next = tokio::select! {
            next = run.next_order() => next,
            // The attempt may have been a trial, whose errors would mislead.
            signal = signals.next() => return Ok(Some(ExitStatus::from_raw(signal.as_raw()))),
        };
        match next {
            Some(next) => order = next,
            None => {
                // The reader may have gone.
                let _ = (print(&ran.stdout), io::stderr().write_all(&ran.stderr));
                return Ok(Some(ran.status));
            }
        }
    }
}

/// If it is gone, the attempt under way is the last.
struct Run(BufReader<UnixStream>);

impl Run {
    async fn send(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).unwrap_or_default() + "\n";
        let _ = self.0.write_all(line.as_bytes()).await;
    }

    async fn next_order(&mut self) -> Option<Order> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        serde_json::from_str(&line).ok()
    }
}

struct Ran {
    status: ExitStatus,
    was_signalled: bool,
    /// What has been held back.
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Ran {
    fn report(&self, request: &Request) -> Report {
        match self.status.code() {
            Some(0) => Report::Succeeded,
            // With `-detailed-exitcode`.
            Some(2) if request.subcommand == Subcommand::Plan => Report::Succeeded,
            Some(_) if !self.was_signalled => {
                let end = |text: &[u8]| {
                    String::from_utf8_lossy(&text[text.len().saturating_sub(LONGEST_REPORT)..])
                        .into_owned()
                };
                Report::Failed {
                    output: end(&self.stdout) + &end(&self.stderr),
                }
            }
            _ => Report::Stopped,
        }
    }
}

async fn attempt(mut terraform: Command, run: &mut Run, signals: &mut Signals) -> io::Result<Ran> {
    // In the caller's group it would get a signal twice, and a second interrupt makes it leave its lock behind.
    terraform.process_group(0);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure runs between fork and exec, and only makes a system call.
    #[allow(unsafe_code)]
    unsafe {
        terraform.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        })
    };
    let mut child = terraform.spawn()?;
    let id = child.id().expect("it has not been waited for");
    run.send(&Report::Started(id)).await;

    let (printed, mut complaints) = (child.stdout.take(), child.stderr.take());
    let mut stderr = Vec::new();
    let hold_stderr = async {
        match &mut complaints {
            Some(pipe) => pipe.read_to_end(&mut stderr).await,
            None => Ok(0),
        }
    };
    let mut was_signalled = false;
    let wait = async {
        loop {
            tokio::select! {
                status = child.wait() => return status,
                signal = signals.next() => {
                    was_signalled = true;
                    let _ = Pid::from_raw(id.cast_signed()).map(|pid| kill_process(pid, signal));
                }
            }
        }
    };
    let (status, stdout, _) = tokio::try_join!(wait, hold_result(printed), hold_stderr)?;
    Ok(Ran {
        status,
        was_signalled,
        stdout,
        stderr,
    })
}

/// Passes the lines of progress on, until any other comes.
async fn hold_result(printed: Option<ChildStdout>) -> io::Result<Vec<u8>> {
    let mut held = Vec::new();
    let Some(mut printed) = printed.map(BufReader::new) else {
        return Ok(held);
    };
    while printed.read_until(b'\n', &mut held).await? > 0 {
        let line = String::from_utf8_lossy(&held);
        if !PROGRESS.iter().any(|it| line.contains(it)) {
            break;
        }
        let _ = print(&std::mem::take(&mut held));
    }
    printed.read_to_end(&mut held).await?;
    Ok(held)
}

fn print(text: &[u8]) -> io::Result<()> {
    io::stdout()
        .write_all(text)
        .and_then(|()| io::stdout().flush())
}

struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    fn catch() -> io::Result<Self> {
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let all = [Signal::INT, Signal::TERM, Signal::QUIT]
            .into_iter()
            .map(catch);
        all.collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut all = self.0.iter_mut();
            let caught = all.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
