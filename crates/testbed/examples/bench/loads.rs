//! How one server bears a load, and what it costs at rest.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use landfall_testbed::{REPO, Server, World, hub::Hook, output};

use crate::{median, name, percentile, site::Site, workloads::HUGE};

const WEBHOOKS: usize = 1000;
const SENDERS: usize = 10;
const PULLS: usize = 50;

pub fn run(binary: &Path, latency: Duration) -> Result<()> {
    let site = Site::start(binary, &HUGE, 1, latency)?;
    println!(
        "\nLoads on {}\n\n| Measure | Result |\n|---|---|",
        name(binary)
    );
    thread::sleep(Duration::from_secs(2));
    println!("| Idle memory | {:.1} MB |", resident_mb(&site.server)?);

    let waits = webhook_burst(&site.world)?;
    let p50 = median(waits.clone()) * 1000.0;
    let p99 = percentile(waits, 99) * 1000.0;
    println!(
        "| {WEBHOOKS} webhooks from {SENDERS} senders, each acted on once | median {p50:.1} ms, p99 {p99:.1} ms |"
    );

    let huge = site.round(HUGE.steps)?[0];
    println!(
        "| {} | {:.1} s, {} GitHub writes |",
        HUGE.title, huge.seconds, huge.writes
    );
    println!(
        "| Memory after these | {:.1} MB |",
        resident_mb(&site.server)?
    );

    let restart = |_| {
        site.server.kill();
        let start = Instant::now();
        site.server.start().map(|()| start.elapsed().as_secs_f64())
    };
    let starts: Vec<_> = (0..5).map(restart).collect::<Result<_>>()?;
    println!(
        "| Start to ready on the same data directory, median of 5 | {:.2} s |",
        median(starts)
    );
    Ok(())
}

/// The seconds until each webhook was answered. All ask for help, so that each leaves one reply to count.
fn webhook_burst(world: &World) -> Result<Vec<f64>> {
    let pull = |_| world.prepare(REPO, [("notes.md", "x")], |_| {});
    let pulls: Vec<_> = (0..PULLS).map(pull).collect::<Result<_>>()?;
    let hooks: Vec<_> = pulls
        .iter()
        .cycle()
        .take(WEBHOOKS)
        .map(|pull| pull.write("author", "atlantis help"))
        .collect();
    let send = |hook: &Hook| {
        let start = Instant::now();
        world.deliver(hook).map(|()| start.elapsed().as_secs_f64())
    };
    let waits = thread::scope(|scope| {
        let sender = |share| {
            scope.spawn(move || <[Hook]>::iter(share).map(send).collect::<Result<Vec<_>>>())
        };
        let senders: Vec<_> = hooks.chunks(WEBHOOKS / SENDERS).map(sender).collect();
        senders
            .into_iter()
            .map(|it| it.join().map_err(|_| anyhow!("a sender panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    world.settle()?;
    let replies: usize = pulls.iter().map(|pull| pull.replies().len()).sum();
    ensure!(
        replies == WEBHOOKS,
        "{WEBHOOKS} webhooks got {replies} replies"
    );
    Ok(waits.concat())
}

fn resident_mb(server: &Server) -> Result<f64> {
    let pid = server
        .pid()
        .context("the server exited")?
        .as_raw_nonzero()
        .to_string();
    Ok(output(Command::new("ps").args(["-o", "rss=", "-p", &pid]))?
        .trim()
        .parse::<f64>()?
        / 1024.0)
}
