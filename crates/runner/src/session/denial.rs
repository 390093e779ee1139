//! "Permission denied" does not say that the sandbox is why.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::Session;
use crate::output::{Transcript, pattern};

/// How far from the phrase a program puts the path, in bytes.
const NEAR: usize = 300;

impl Session {
    /// A sentence for the first denied path in a program's output that the sandbox keeps it from writing.
    pub(super) fn explain_denial(&self, transcript: &Transcript) -> Option<String> {
        static DENIED: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)permission denied|EACCES"));
        static PATH: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?:^|[\s'"`‘(=])(/[^\s'"`’:,;)]+)"#));
        let text = transcript.words();
        let paths = |denied: regex::Match| {
            let before = &text
                [text.floor_char_boundary(denied.start().saturating_sub(NEAR))..denied.start()];
            let after = &text[denied.end()..text.floor_char_boundary(denied.end() + NEAR)];
            let path = |found: regex::Captures| PathBuf::from(&found[1]);
            // Python names the path after the phrase, and most others before it.
            let last = PATH.captures_iter(before).last().map(path);
            let next = PATH
                .captures(after)
                .filter(|_| after.starts_with([':', ',']))
                .map(path);
            next.into_iter().chain(last)
        };
        let mut paths = DENIED.find_iter(&text).take(20).flat_map(paths);
        let folder = paths.find_map(|path| self.policy.closed_folder(&path))?;
        let is_private = |folder: &Path| self.host.layout.is_private(folder);
        Some(match is_private(&folder) {
            true => format!(
                "The sandbox keeps a run out of {}, which is the server's own",
                folder.display()
            ),
            false => format!(
                "The sandbox does not let a run write in {0}; the server's operator can open it with \
                 --sandbox-allow-write={0}",
                folder.display()
            ),
        })
    }
}
