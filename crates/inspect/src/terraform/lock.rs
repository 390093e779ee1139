use crate::{cache::Files, syntax::Document};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// A provider's entry in a lock file.
pub struct Locked {
    pub address: String,
    pub version: String,
    pub line: usize,
}

impl Locked {
    pub fn read(files: &Files, path: &str) -> Vec<Self> {
        files
            .load::<Document>(path)
            .map_or_else(Vec::new, |lock| Self::all(&lock))
    }

    pub fn all(lock: &Document) -> Vec<Self> {
        let entries = lock.body.blocks("provider").filter_map(|block| {
            let address = block.label(0).to_ascii_lowercase();
            let version = block.body.entry("version")?;
            Some(Self {
                address,
                version: version.value.literal()?.to_owned(),
                line: version.line,
            })
        });
        entries.collect()
    }
}
