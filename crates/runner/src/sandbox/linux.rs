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

use super::{Access, cannot_confine, truncation::Filters};
use crate::error::Result;

/// What root needs for ordinary work. The rest include ways round Landlock, such as reading another process's memory.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// What this kernel's Landlock can do.
#[derive(Clone)]
pub enum Kernel {
    /// Linux 5.19 to 6.1.
    BlindToTruncation(Filters),
    Files,
    FilesAndSignals,
}

impl Kernel {
    pub fn probe() -> Result<Self, String> {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        // The first version of Landlock forbids every move between folders, which Terraform cannot work with.
        if strict().handle_access(AccessFs::Refer).is_err() {
            let cause = "that needs Landlock, and this kernel is older than Linux 5.19, has it switched off, or \
                         is kept from it by a seccomp profile";
            Err(cause.to_owned())
        } else if strict().handle_access(AccessFs::Truncate).is_err() {
            Filters::new().map(Self::BlindToTruncation).map_err(|error| {
                format!("before Linux 6.2 that needs a seccomp filter, which cannot be installed: {error}")
            })
        } else if strict().scope(Scope::Signal).is_err() {
            Ok(Self::Files)
        } else {
            Ok(Self::FilesAndSignals)
        }
    }

    pub fn confines_signals(&self) -> bool {
        matches!(self, Self::FilesAndSignals)
    }
}

pub struct Rules {
    landlock: RulesetCreated,
    filters: Option<Filters>,
}

impl Rules {
    pub fn new(kernel: &Kernel, grants: Vec<(PathBuf, Access)>) -> Result<Self> {
        // The library leaves out the rights that a kernel lacks.
        let (abi, filters) = match kernel {
            Kernel::BlindToTruncation(filters) => (ABI::V2, Some(filters.clone())),
            Kernel::Files | Kernel::FilesAndSignals => (ABI::V9, None),
        };
        let build = || -> Result<_, RulesetError> {
            let all = AccessFs::from_all(abi);
            let read = all & (AccessFs::from_read(abi) | AccessFs::ResolveUnix);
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
                    Ok(_) => rights & AccessFs::from_file(abi),
                };
                rules = rules.add_rule(PathBeneath::new(file, rights))?;
            }
            Ok(rules)
        };
        let landlock = build().map_err(cannot_confine)?;
        Ok(Self { landlock, filters })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            landlock: self.landlock.try_clone()?,
            filters: self.filters.clone(),
        })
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
        self.filters.iter().try_for_each(Filters::enforce)?;
        self.landlock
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

#[cfg(test)]
mod tests {
    use std::{ffi::CString, os::unix::ffi::OsStrExt, path::Path, thread};

    use rustix::fs::{CWD, ResolveFlags, openat, openat2};

    use super::*;

    const TRUNCATE: OFlags = OFlags::TRUNC;
    type Way = fn(&Path);

    /// Each way to empty a file without opening it for writing.
    const WAYS: &[(&str, Way)] = &[
        ("truncate", |path| call(libc::SYS_truncate, path, 0)),
        #[cfg(target_arch = "x86_64")]
        ("open", |path| call(libc::SYS_open, path, libc::O_TRUNC)),
        ("openat", |path| {
            drop(openat(CWD, path, TRUNCATE, Mode::empty()))
        }),
        ("openat for no access", |path| {
            let flags = TRUNCATE | OFlags::WRONLY | OFlags::RDWR;
            drop(openat(CWD, path, flags, Mode::empty()))
        }),
        ("openat2", |path| {
            drop(openat2(
                CWD,
                path,
                TRUNCATE,
                Mode::empty(),
                ResolveFlags::empty(),
            ))
        }),
    ];

    fn call(number: libc::c_long, path: &Path, argument: i32) {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: both calls take a string and a number, and write no memory.
        #[allow(unsafe_code)]
        unsafe {
            libc::syscall(number, path.as_ptr(), libc::c_long::from(argument))
        };
    }

    fn within(rules: Rules, work: impl FnOnce() + Send) {
        thread::scope(|scope| {
            scope.spawn(|| {
                rules.enforce().unwrap();
                work();
            });
        });
    }

    fn before_linux_6_2(dir: &Path, access: Access) -> Rules {
        let kernel = Kernel::BlindToTruncation(Filters::new().unwrap());
        Rules::new(&kernel, vec![(dir.to_owned(), access)]).unwrap()
    }

    #[test]
    fn before_linux_6_2_a_file_that_may_not_be_written_is_not_truncated() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("file");
        for (name, way) in WAYS {
            let left_by = |rules| {
                fs::write(&file, "whole").unwrap();
                within(rules, || way(&file));
                fs::read_to_string(&file).unwrap()
            };
            let rules = || before_linux_6_2(dir.path(), Access::Read);
            assert_eq!(left_by(rules()), "whole", "{name}");
            let landlock_alone = Rules {
                filters: None,
                ..rules()
            };
            assert_eq!(left_by(landlock_alone), "", "{name}");
        }
    }

    #[test]
    fn before_linux_6_2_a_runs_own_files_are_written_and_shortened() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("file");
        within(before_linux_6_2(dir.path(), Access::Write), || {
            fs::write(&file, "the first").unwrap();
            fs::write(&file, "second").unwrap();
            let open = fs::File::options().read(true).write(true).open(&file);
            open.unwrap().set_len(3).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), "sec");
        });
    }
}
