//! Systems without Landlock, where nothing is confined and start-up says so.

use std::{io, path::PathBuf};

use landfall_core::Secret;

use super::{Access, Support, cannot_confine};
use crate::error::Result;

pub fn support() -> Support {
    Support::None
}

pub enum Rules {}

impl Rules {
    pub fn new(_: Vec<(PathBuf, Access)>) -> Result<Self> {
        Err(cannot_confine("it needs Linux"))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        match *self {}
    }

    pub fn enforce(self) -> io::Result<()> {
        match self {}
    }
}

pub fn shield_this_process(_: &[Secret]) {}
