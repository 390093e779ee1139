use std::{
    borrow::Cow,
    cmp::Reverse,
    sync::{Arc, RwLock},
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use landfall_core::{GitRemote, Secret};

/// Shorter values occur in ordinary text, where masking them would garble it and give them away.
const SHORTEST: usize = 8;

/// Replaces known secrets, as they are and in Base64.
#[derive(Clone, Default)]
pub struct Mask {
    /// Longest first, so that one inside another leaves no rest.
    values: Vec<String>,
    /// Credentials that have come since it was made. Its clones share them.
    later: Option<Arc<RwLock<Mask>>>,
}

impl Mask {
    pub fn new(secrets: &[Secret]) -> Self {
        secrets
            .iter()
            .fold(Self::default(), |mask, secret| mask.with(secret.expose()))
    }

    pub fn with_credentials(self, remote: &GitRemote) -> Self {
        let token = remote.token.expose();
        if token.is_empty() {
            self
        } else {
            self.with(token).with(&format!("{}:{token}", remote.user))
        }
    }

    /// Returns what adds a credential to it, and to the clones that are made from now on.
    pub fn open(&mut self) -> impl Fn(&GitRemote) + Send + use<> {
        let later = self.later.get_or_insert_default().clone();
        move |remote| {
            let mut later = later.write().expect("no holder panics");
            *later = std::mem::take(&mut *later).with_credentials(remote);
        }
    }

    fn with(mut self, secret: &str) -> Self {
        // Output is read by the line, so each line of a key counts by itself.
        for line in secret
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= SHORTEST && !line.starts_with("-----"))
        {
            let whole_groups = &line.as_bytes()[..line.len() / 3 * 3];
            self.values.extend([
                line.to_owned(),
                STANDARD_NO_PAD.encode(line),
                STANDARD_NO_PAD.encode(whole_groups),
            ]);
        }
        self.values
            .sort_by_key(|value| (Reverse(value.len()), value.clone()));
        self.values.dedup();
        self
    }

    pub fn longest(&self) -> usize {
        self.values.first().map_or(0, String::len)
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let later = self.later.as_ref().and_then(|it| it.read().ok());
        let later = later.iter().flat_map(|it| &it.values);
        self.values
            .iter()
            .chain(later)
            .fold(text.into(), |text, value| {
                match text.contains(value.as_str()) {
                    true => text.replace(value.as_str(), "<redacted>").into(),
                    false => text,
                }
            })
    }
}
