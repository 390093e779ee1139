//! A path below one of a run's folders, as a layer records it.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Any bytes, since a file's name need not be text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct AnyPath(pub PathBuf);

impl From<String> for AnyPath {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

impl From<AnyPath> for String {
    fn from(path: AnyPath) -> Self {
        percent_encode(path.0.as_os_str().as_bytes(), ESCAPED).to_string()
    }
}

/// It cannot name the folder itself, or anything outside.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "AnyPath", into = "AnyPath")]
pub struct Name(PathBuf);

impl Name {
    pub fn new(path: PathBuf) -> Option<Self> {
        let is_plain = |part| matches!(part, Component::Normal(_));
        (path.file_name().is_some() && path.components().all(is_plain)).then_some(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<AnyPath> for Name {
    type Error = &'static str;

    fn try_from(path: AnyPath) -> Result<Self, Self::Error> {
        Self::new(path.0).ok_or("a path leads out of its folder")
    }
}

impl From<Name> for AnyPath {
    fn from(name: Name) -> Self {
        Self(name.0)
    }
}
