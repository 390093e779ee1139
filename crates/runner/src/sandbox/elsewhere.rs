//! Systems without Landlock, where nothing can be confined.

use std::{io, path::PathBuf};

use landfall_core::Secret;

use super::Access;
use crate::error::Result;

#[derive(Clone)]
pub enum Kernel {}

impl Kernel {
    pub fn probe() -> Result<Self, String> {
        Err("that needs Landlock, which only Linux has".to_owned())
    }

    pub fn confines_signals(&self) -> bool {
        match *self {}
    }
}

pub enum Rules {}

impl Rules {
    pub fn new(kernel: &Kernel, _: Vec<(PathBuf, Access)>) -> Result<Self> {
        match *kernel {}
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        match *self {}
    }

    pub fn enforce(self) -> io::Result<()> {
        match self {}
    }
}

pub fn shield_this_process(_: &[Secret]) {}
