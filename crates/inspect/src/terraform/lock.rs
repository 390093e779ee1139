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
        let lock = files.load::<Document>(path);
        let entries = lock
            .iter()
            .flat_map(|lock| lock.body.blocks("provider"))
            .filter_map(|block| {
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
