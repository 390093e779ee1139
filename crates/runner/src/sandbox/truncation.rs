//! Before Linux 6.2, Landlock does not see a file being truncated. These seccomp filters leave only the ways that
//! need the file open for writing, which it does see.

use std::{collections::BTreeMap, env::consts::ARCH, io, sync::Arc, thread};

use libc::{EACCES, ENOSYS, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// An access mode of both bits opens for neither reading nor writing, so Landlock allows it on any file.
const BOTH_BITS: i32 = O_WRONLY | O_RDWR;

#[derive(Clone)]
pub struct Filters(Arc<[BpfProgram; 2]>);

impl Filters {
    /// Fails unless this process may install them.
    pub fn new() -> io::Result<Self> {
        let filters = Self(Arc::new(compile().map_err(io::Error::other)?));
        let trial = thread::scope(|scope| scope.spawn(|| filters.enforce()).join());
        trial.expect("installing a filter does not panic")?;
        Ok(filters)
    }

    /// Binds the calling thread and all that it starts. Does not allocate.
    pub fn enforce(&self) -> io::Result<()> {
        let install = |it: &BpfProgram| seccompiler::apply_filter(it);
        (self.0.iter().try_for_each(install)).map_err(|_| io::Error::last_os_error())
    }
}

fn compile() -> Result<[BpfProgram; 2], BackendError> {
    let denied = [
        (libc::SYS_truncate, vec![]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, truncates_without_writing(1)?),
        (libc::SYS_openat, truncates_without_writing(2)?),
        (libc::SYS_open_by_handle_at, truncates_without_writing(2)?),
    ];
    // These keep their flags in memory, where a filter cannot look. Told that they are absent, programs use `openat`.
    let absent = [libc::SYS_openat2, libc::SYS_io_uring_setup].map(|call| (call, vec![]));
    Ok([refuse(&denied, EACCES)?, refuse(&absent, ENOSYS)?])
}

fn truncates_without_writing(flags_argument: u8) -> Result<Vec<SeccompRule>, BackendError> {
    let rule = |mode: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            flags_argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq((O_TRUNC | BOTH_BITS) as u64),
            (O_TRUNC | mode) as u64,
        )?])
    };
    [O_RDONLY, BOTH_BITS].into_iter().map(rule).collect()
}

/// A call with no rules is always refused. A 32-bit program, whose calls have other numbers, is killed.
fn refuse(calls: &[(i64, Vec<SeccompRule>)], errno: i32) -> Result<BpfProgram, BackendError> {
    // x32 passes for x86_64, and has the same calls with this bit set.
    const X32: i64 = 1 << 30;
    let mut rules = BTreeMap::new();
    for (call, when) in calls {
        rules.insert(*call, when.clone());
        if cfg!(target_arch = "x86_64") {
            rules.insert(call | X32, when.clone());
        }
    }
    let refusal = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refusal, ARCH.try_into()?)?.try_into()
}
