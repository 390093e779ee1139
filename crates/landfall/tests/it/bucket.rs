//! A SeaweedFS server with one S3 bucket, `plans`.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_testbed::{eventually, output};
use tempfile::TempDir;

pub struct Bucket {
    pub endpoint: String,
    process: Child,
    _folder: TempDir,
}

impl Bucket {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        // Each service also listens 10,000 ports further up.
        let is_free = |port| {
            [port, port + 10_000]
                .iter()
                .all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        };
        let first = std::iter::repeat_with(|| fastrand::u16(5000..9000))
            .find(|&port| (port..port + 4).all(is_free));
        let first = first.context("no ports are free")?;
        let mut command = Command::new("weed");
        command.args([
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
            "-master.volumeSizeLimitMB=8",
        ]);
        command.args([
            "-master.telemetry=false",
            "-master.peers=none",
            "-s3.port.iceberg=0",
        ]);
        command.args(
            ["master", "volume", "filer", "s3"]
                .iter()
                .zip(first..)
                .map(|(service, port)| format!("-{service}.port={port}")),
        );
        command
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test-only")
            .current_dir(&folder);
        let process = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run weed")?;
        let bucket = Self {
            endpoint: format!("http://127.0.0.1:{}", first + 3),
            process,
            _folder: folder,
        };
        eventually("the bucket", Duration::from_secs(90), || {
            Ok(output(bucket.curl("").args(["--request", "PUT"])).ok())
        })?;
        Ok(bucket)
    }

    fn curl(&self, path: &str) -> Command {
        let mut command = Command::new("curl");
        command.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            "test:test-only",
        ]);
        command
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .arg(format!("{}/plans{path}", self.endpoint));
        command
    }

    pub fn objects(&self, prefix: &str) -> Result<Vec<Vec<u8>>> {
        let listing = output(&mut self.curl(""))?;
        let keys = listing
            .split("<Key>")
            .filter_map(|rest| Some(rest.split_once("</Key>")?.0));
        keys.filter(|key| key.starts_with(prefix))
            .map(|key| Ok(self.curl(&format!("/{key}")).output()?.stdout))
            .collect()
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.process.kill().and(self.process.wait());
    }
}
