//! One file, in which applies and people note what they do, in the order in which they do it.

use std::{fs, io::Write, path::PathBuf};

use anyhow::bail;

use crate::harness::*;

/// Each plan leaves a token, which its apply notes before Terraform could refuse a stale plan.
pub const LEAVE_TOKEN: &str = "od -An -N8 -tx8 /dev/urandom > token";

pub struct Journal(PathBuf);

pub enum Line {
    Start(Start),
    /// A pull request is closed, or is about to give up its locks.
    Release(usize),
    /// A pull request is about to skip a project.
    Skip(usize, String),
}

#[derive(Debug)]
pub struct Start {
    pub dir: String,
    /// `None` for an API call on a branch.
    pub pull: Option<usize>,
    pub token: String,
    pub commit: String,
    pub server_pid: i32,
}

impl Journal {
    pub fn create(path: PathBuf) -> Result<Self> {
        fs::write(&path, "")?;
        Ok(Self(path))
    }

    /// The first step of an apply. Its pause lets a kill or a `cancel` hit it.
    pub fn start_command(&self) -> String {
        format!(
            "echo start $REPO_REL_DIR $PULL_NUM $(cat token) $HEAD_COMMIT $PPID >> {}; sleep 0.5",
            self.0.display()
        )
    }

    pub fn release(&self, pull: usize) -> Result<()> {
        self.append(&format!("release {pull}\n"))
    }

    pub fn skip(&self, pull: usize, dir: &str) -> Result<()> {
        self.append(&format!("skip {pull} {dir}\n"))
    }

    fn append(&self, line: &str) -> Result<()> {
        let mut file = fs::File::options().append(true).open(&self.0)?;
        Ok(file.write_all(line.as_bytes())?)
    }

    pub fn lines(&self) -> Result<Vec<Line>> {
        let text = fs::read_to_string(&self.0)?;
        let lines = text.split_inclusive('\n');
        lines.filter(|it| it.ends_with('\n')).map(parse).collect()
    }

    pub fn starts(&self) -> Result<Vec<Start>> {
        let start = |line| match line {
            Line::Start(start) => Some(start),
            _ => None,
        };
        Ok(self.lines()?.into_iter().filter_map(start).collect())
    }

    /// Each as a pull request and a directory.
    pub fn skips(&self) -> Result<Vec<(usize, String)>> {
        let skip = |line| match line {
            Line::Skip(pull, dir) => Some((pull, dir)),
            _ => None,
        };
        Ok(self.lines()?.into_iter().filter_map(skip).collect())
    }
}

fn parse(line: &str) -> Result<Line> {
    Ok(match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["start", dir, number, token, commit, pid] => Line::Start(Start {
            dir: dir.to_owned(),
            pull: number.parse::<i64>()?.try_into().ok(),
            token: token.to_owned(),
            commit: commit.to_owned(),
            server_pid: pid.parse()?,
        }),
        ["release", pull] => Line::Release(pull.parse()?),
        ["skip", pull, dir] => Line::Skip(pull.parse()?, dir.to_owned()),
        _ => bail!("the journal has an odd line: {line}"),
    })
}
