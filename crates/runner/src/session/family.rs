//! Finding and signalling the processes of one run, wherever in the process tree they have ended up.

use std::{
    collections::HashSet,
    fs,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::disk;

/// The variable that names a process's run, also after it has left its session.
pub const MARKER: &str = "LANDFALL_RUN";

#[derive(Clone, Copy)]
struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    /// In clock ticks. With the id, it tells a process from a later one.
    started: u64,
}

impl Process {
    fn find(pid: i32) -> Option<(Self, bool)> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, session) = (fields.get(1)?.parse().ok()?, fields.get(3)?.parse().ok()?);
        Some((Self { pid, parent, session, started: fields.get(19)?.parse().ok()? }, fields[0] != "Z"))
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()
    }

    fn run(&self) -> Option<Vec<u8>> {
        let environment = self.read("environ");
        let value = |entry: &[u8]| Some(entry.strip_prefix(MARKER.as_bytes())?.strip_prefix(b"=")?.to_vec());
        environment.split(|byte| *byte == 0).find_map(value)
    }

    fn is_terraform(&self) -> bool {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        let rest = ["terraform", "tofu"].iter().find_map(|name| disk::name(&program).strip_prefix(name));
        rest.is_some_and(|rest| !rest.trim_start_matches(['-', '_', 'v']).starts_with(char::is_alphabetic))
    }

    fn signal(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid).map(|pid| kill_process(pid, signal));
    }
}

#[derive(Default)]
struct State {
    /// Each started a session.
    leaders: Vec<Process>,
    /// No member is older. `None` while there can be no member.
    since: Option<u64>,
    interrupted: HashSet<(i32, u64)>,
    /// When a Terraform was last seen, in calls of `interrupt`.
    calls_since_terraform: Option<u32>,
}

pub struct Family {
    name: String,
    state: Mutex<State>,
}

impl Family {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), state: Mutex::default() }
    }

    /// The family of a run that another server started.
    pub fn orphaned(name: &str) -> Self {
        Self { name: name.to_owned(), state: Mutex::new(State { since: Some(0), ..State::default() }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_leader(&self, pid: u32) {
        let pid = pid.cast_signed();
        let leader =
            Process::find(pid).map_or(Process { pid, parent: 0, session: pid, started: 0 }, |(found, _)| found);
        let mut state = self.state();
        state.since.get_or_insert(leader.started);
        state.leaders.push(leader);
    }

    fn members(&self, state: &State) -> Vec<Process> {
        let Some(since) = state.since else { return Vec::new() };
        let pids = disk::entries(Path::new("/proc")).filter_map(|dir| disk::name(&dir).parse().ok());
        let living = pids.filter_map(Process::find).filter_map(|(process, is_alive)| is_alive.then_some(process));
        let young: Vec<_> = living.filter(|process| process.started >= since).collect();
        let is_reused =
            |leader: &Process| young.iter().any(|other| other.pid == leader.pid && other.started != leader.started);
        let is_member = |process: &&Process| match process.run() {
            Some(run) => run == self.name.as_bytes(),
            None => state.leaders.iter().any(|leader| leader.pid == process.session && !is_reused(leader)),
        };
        young.iter().filter(is_member).copied().collect()
    }

    /// Sends each Terraform one SIGINT, however often this is called: a second would make it drop its state. Shells
    /// and wrappers, which might pass a signal on, get theirs once Terraform is gone. Returns whether one still runs.
    pub fn interrupt(&self) -> bool {
        let mut state = self.state();
        let members = self.members(&state);
        let terraforms: Vec<_> = members.iter().filter(|process| process.is_terraform()).collect();
        let parent = |process: &Process| members.iter().find(|member| member.pid == process.parent);
        // Up to version 1.0, Terraform runs under a copy of itself that only watches for crashes.
        let watches = |outer: &Process, inner: &Process| {
            inner.parent == outer.pid
                && inner.read("cmdline") == outer.read("cmdline")
                && inner.read("environ") != outer.read("environ")
        };
        let workers: Vec<_> =
            terraforms.iter().filter(|outer| !terraforms.iter().any(|inner| watches(outer, inner))).collect();
        // One that a provisioner started is its parent's to stop.
        let is_nested = |process: &Process| {
            let mut ancestors = std::iter::successors(parent(process), |process| parent(process)).take(members.len());
            ancestors.any(|ancestor| workers.iter().any(|worker| worker.pid == ancestor.pid))
        };
        state.calls_since_terraform =
            if terraforms.is_empty() { state.calls_since_terraform.map(|calls| calls + 1) } else { Some(0) };
        let targets: Vec<&Process> = match state.calls_since_terraform {
            Some(0) => workers.iter().map(|worker| **worker).filter(|worker| !is_nested(worker)).collect(),
            // A moment for a wrapper to pass on Terraform's last words.
            Some(1..=3) => Vec::new(),
            _ => members.iter().collect(),
        };
        for process in targets {
            if state.interrupted.insert((process.pid, process.started)) {
                process.signal(Signal::INT);
            }
        }
        if !cfg!(target_os = "linux") {
            state.signal_last_group(Signal::INT);
        }
        !terraforms.is_empty()
    }

    pub fn kill(&self) {
        let mut state = self.state();
        // A member may start another just before it dies.
        for _ in 0..100 {
            let members = self.members(&state);
            if members.is_empty() {
                break;
            }
            members.iter().for_each(|process| process.signal(Signal::KILL));
            std::thread::sleep(Duration::from_millis(5));
        }
        if !cfg!(target_os = "linux") {
            state.signal_last_group(Signal::KILL);
        }
        *state = State::default();
    }
}

impl State {
    /// All that can be done without `/proc`.
    fn signal_last_group(&mut self, signal: Signal) {
        if let Some(leader) = self.leaders.last().and_then(|leader| Pid::from_raw(leader.pid))
            && (signal == Signal::KILL || self.interrupted.insert((leader.as_raw_pid(), 0)))
        {
            let _ = kill_process_group(leader, signal);
        }
    }
}
