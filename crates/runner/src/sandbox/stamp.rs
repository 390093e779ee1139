//! Whether a place on the disk is still what a sandbox's rules were made from.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Two changes this close together may give a folder the same time.
pub const TICK: Duration = Duration::from_millis(20);

pub struct Stamp {
    path: PathBuf,
    /// A rule keeps its inode alive, so no other file gets the number.
    inode: Option<(u64, u64)>,
    entries: Entries,
}

enum Entries {
    Ignored,
    ChangedAt(SystemTime),
    Unsettled,
}

impl Stamp {
    /// Holds while the name leads to the same file, or to none.
    pub fn of_name(path: &Path) -> Self {
        Self {
            entries: Entries::Ignored,
            ..Self::of_entries(path)
        }
    }

    /// Holds while the folder also has the same entries. To be taken before they are read.
    pub fn of_entries(path: &Path) -> Self {
        let (inode, changed) = look(path).unzip();
        let entries = match changed {
            None => Entries::Ignored,
            Some(time) if is_past(time) => Entries::ChangedAt(time),
            Some(_) => Entries::Unsettled,
        };
        Self {
            path: path.to_owned(),
            inode,
            entries,
        }
    }

    pub fn holds(&self) -> bool {
        let (inode, changed) = look(&self.path).unzip();
        inode == self.inode
            && match self.entries {
                Entries::Ignored => true,
                Entries::ChangedAt(time) => changed == Some(time),
                Entries::Unsettled => false,
            }
    }
}

/// Whether a further change would show as a later time. Some file systems count whole seconds.
fn is_past(time: SystemTime) -> bool {
    let is_coarse =
        (time.duration_since(SystemTime::UNIX_EPOCH)).is_ok_and(|it| it.subsec_nanos() == 0);
    let tick = if is_coarse {
        Duration::from_secs(2)
    } else {
        TICK
    };
    time.elapsed().is_ok_and(|age| age > tick)
}

fn look(path: &Path) -> Option<((u64, u64), SystemTime)> {
    let found = path.symlink_metadata().ok()?;
    let changed = Duration::new(
        found.ctime().try_into().ok()?,
        found.ctime_nsec().try_into().ok()?,
    );
    Some(((found.dev(), found.ino()), SystemTime::UNIX_EPOCH + changed))
}
