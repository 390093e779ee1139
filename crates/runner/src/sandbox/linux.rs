//! Landlock, capabilities and `/proc`.

use std::{fs, io, os::unix::fs::FileExt, path::PathBuf};

use landfall_core::Secret;
use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::{
    fs::{FileType, Mode, OFlags},
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::{Access, Support, cannot_confine};
use crate::error::Result;

/// What root needs for ordinary work. The rest include ways round Landlock, such as reading another process's memory.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::NET_BIND_SERVICE);

pub fn support() -> Support {
    let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    // The first version of Landlock forbids every move between folders, which Terraform cannot work with.
    match (
        strict().handle_access(AccessFs::Refer),
        strict().scope(Scope::Signal),
    ) {
        (Err(_), _) => Support::None,
        (Ok(_), Err(_)) => Support::Files,
        (Ok(_), Ok(_)) => Support::FilesAndSignals,
    }
}

pub struct Rules(RulesetCreated);

impl Rules {
    pub fn new(grants: Vec<(PathBuf, Access)>) -> Result<Self> {
        let build = || -> Result<_, RulesetError> {
            let all = AccessFs::from_all(ABI::V9);
            let read = AccessFs::from_read(ABI::V9) | AccessFs::ResolveUnix;
            let mut rules = Ruleset::default()
                .handle_access(all)?
                .scope(Scope::Signal)?
                .create()?;
            for (path, access) in grants {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let Ok(file) = rustix::fs::open(&path, flags, Mode::empty()) else {
                    continue;
                };
                let rights = if access == Access::Write { all } else { read };
                let rights = match rustix::fs::fstat(&file)
                    .map(|stat| FileType::from_raw_mode(stat.st_mode))
                {
                    Ok(FileType::Directory) => rights,
                    Ok(FileType::Symlink) | Err(_) => continue,
                    Ok(_) => rights & AccessFs::from_file(ABI::V9),
                };
                rules = rules.add_rule(PathBeneath::new(file, rights))?;
            }
            Ok(rules)
        };
        build().map(Self).map_err(cannot_confine)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Confines the calling thread and all that it starts.
    pub fn enforce(self) -> io::Result<()> {
        let mut sets = capabilities(None)?;
        for set in [
            &mut sets.effective,
            &mut sets.permitted,
            &mut sets.inheritable,
        ] {
            *set &= KEPT;
        }
        set_capabilities(None, sets)?;
        self.0
            .restrict_self()
            .map(drop)
            .map_err(|_| io::ErrorKind::PermissionDenied.into())
    }
}

/// Blanks secrets in the command line, which any process can read, and closes memory and environment to the same user.
pub fn shield_this_process(secrets: &[Secret]) {
    let blank = || {
        const ARG_START: usize = 48;
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let start: u64 = stat
            .rsplit_once(") ")?
            .1
            .split(' ')
            .nth(ARG_START - 3)?
            .parse()
            .ok()?;
        let line = fs::read_to_string("/proc/self/cmdline").ok()?;
        for secret in secrets.iter().map(Secret::expose) {
            for (offset, _) in line.match_indices(secret) {
                let memory = fs::File::options()
                    .write(true)
                    .open("/proc/self/mem")
                    .ok()?;
                memory
                    .write_all_at(&vec![b'*'; secret.len()], start + offset as u64)
                    .ok()?;
            }
        }
        Some(())
    };
    blank();
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
}
