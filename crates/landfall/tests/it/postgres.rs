//! A Postgres server of one test's own, which it may stop and start.

use std::{env, fs, net::TcpListener, os::unix::fs::MetadataExt, path::Path, process::Command};

use anyhow::{Context, Result};
use landfall_testbed::output;
use tempfile::TempDir;

pub struct Postgres {
    folder: TempDir,
    port: u16,
    /// Postgres refuses to run as root.
    as_nobody: bool,
}

impl Postgres {
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let as_nobody = fs::metadata(&folder)?.uid() == 0;
        if as_nobody {
            output(Command::new("chown").arg("nobody").arg(folder.path()))?;
        }
        // Below the ports that the system hands out, so that no connection takes it while the server is down.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..20_000))
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let postgres = Self {
            folder,
            port: port.context("no port is free")?,
            as_nobody,
        };
        postgres.run(
            "initdb",
            &[
                "--username=landfall",
                "--auth=trust",
                "--encoding=UTF8",
                "--no-locale",
                "--no-sync",
            ],
        )?;
        postgres.start()?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        format!("postgres://landfall@127.0.0.1:{}/postgres", self.port)
    }

    pub fn start(&self) -> Result<()> {
        let options = format!(
            "-h 127.0.0.1 -p {} -k {} -c fsync=off",
            self.port,
            self.folder.path().display()
        );
        self.run(
            "pg_ctl",
            &["--log=log", "--options", &options, "--wait", "start"],
        )
    }

    /// As a crash would.
    pub fn stop(&self) -> Result<()> {
        self.run("pg_ctl", &["--mode=immediate", "--wait", "stop"])
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<()> {
        let programs = env::var_os("LANDFALL_TEST_POSTGRES_BIN")
            .context("scripts/test sets LANDFALL_TEST_POSTGRES_BIN")?;
        let mut command = Command::new(if self.as_nobody { "setpriv" } else { "env" });
        command.args(
            self.as_nobody
                .then_some(["--reuid=nobody", "--regid=65534", "--clear-groups"])
                .into_iter()
                .flatten(),
        );
        output(
            command
                .arg(Path::new(&programs).join(program))
                .arg("--pgdata=data")
                .args(args)
                .current_dir(&self.folder),
        )
        .map(drop)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // It may be down already.
        let _ = self.stop();
    }
}
