use std::{fs, process::Command};

use landfall_testbed::output;

use crate::harness::*;

#[test]
fn without_a_terminal_the_demo_runs_through_and_leaves_nothing() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let temporary = tempfile::tempdir()?;
    let mut demo = Command::new(BINARY);
    demo.arg("demo")
        .env("XDG_CACHE_HOME", cache.path())
        .env("TMPDIR", temporary.path());
    // Every version is on PATH. If one were not, the demo would look for it here and fail.
    let hub = landfall_testbed::Hub::start()?;
    let printed = output(demo.arg(format!("--tf-download-url=https://{}", hub.hostname)))?;
    assert_says(
        &printed,
        [
            "1.5.7",
            "1.9.8",
            "1.15.5",
            "Ran Plan for 3 projects",
            "apply success",
            "/sign-in/link?token=",
            "Locks and plans deleted",
        ],
    );
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    Ok(())
}
