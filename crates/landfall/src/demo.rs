//! `landfall demo`: the real server, the GitHub stand-in and a sample repository, all on this machine.

mod programs;
mod sample;
mod terminal;

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, ensure};
use clap::Args;
use landfall_core::settings::Sandbox;
use landfall_runner::Confinement;
use landfall_testbed::{API_SECRET, Pull, REPO, World, hub::Team};
use reqwest::Method;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use terminal::{Extent, narrate, show};

/// The one member of the team `sre`.
const APPROVER: &str = "reviewer";

#[derive(Args)]
pub struct DemoArgs {
    /// A mirror of Terraform's releases, for a machine without micromamba.
    #[arg(long, value_name = "URL", env = "ATLANTIS_TF_DOWNLOAD_URL")]
    tf_download_url: Option<Url>,
    /// Take commands from standard input, even if that is no terminal.
    #[arg(long)]
    interactive: bool,
}

pub fn run(args: DemoArgs) -> Result<ExitCode> {
    let is_interactive =
        args.interactive || (io::stdin().is_terminal() && io::stdout().is_terminal());
    let runtime = tokio::runtime::Runtime::new()?;
    let path = runtime.block_on(programs::provide(args.tf_download_url))?;
    let world = Arc::new(World::new(env::current_exe()?)?);
    let ending = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let world = Arc::clone(&world);
        tokio::select! {
            played = tokio::task::spawn_blocking(move || play(&world, path, is_interactive)) => played?.map(|()| ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::from(130)),
            _ = terminate.recv() => Ok(ExitCode::from(143)),
        }
    });
    world.dismantle();
    // After a signal, a thread may still be reading the terminal.
    runtime.shutdown_background();
    ending
}

fn play(world: &World, path: OsString, is_interactive: bool) -> Result<()> {
    set_up(world, path)?;

    narrate(
        "1. A wide change. You open a pull request that moves the module's servers to another zone.\n   \
         It reaches 12 projects, and would cost one of them its disk.",
    )?;
    let pull = world.open(sample::in_zone(2))?;
    show(&pull, Extent::Whole)?;
    expect_green(world, &pull, "plan")?;

    let apply = format!("atlantis apply --exclude {}", sample::ODD_ONE);
    narrate(&format!(
        "2. Prod waits for its approver. You leave out the odd project, and comment:\n   {apply}"
    ))?;
    pull.comment("author", &apply)?;
    show(&pull, Extent::Summary)?;

    narrate(
        "3. An abandoned apply. Somebody applies an experiment in dns, and closes it unmerged.",
    )?;
    let abandoned = world.open(sample::experiment())?;
    abandoned.say("atlantis apply")?;
    expect_green(world, &abandoned, "apply")?;
    show(abandoned.close()?, Extent::Whole)?;

    show_pages(world, &pull)?;
    if is_interactive {
        return converse(&pull, &abandoned);
    }
    narrate("5. A member of sre approves the wide change. You comment: atlantis apply")?;
    pull.review(APPROVER, "APPROVED");
    show(pull.comment("author", "atlantis apply")?, Extent::Summary)?;
    expect_green(world, &pull, "apply")
}

/// Starts the server, and applies and merges the sample.
fn set_up(world: &World, path: OsString) -> Result<()> {
    world.hub.state().teams.push(Team {
        slug: "sre".into(),
        parent: None,
        members: [APPROVER.to_owned()].into(),
    });
    let [.., newest] = programs::VERSIONS;
    // Only the sample's code runs here, so a machine that cannot confine it will do.
    let can_confine = Confinement::required(Sandbox::On).is_ok();
    let server = world
        .server()
        .flag("sandbox", can_confine)
        .env("PATH", path)
        .flag("default-tf-version", newest)
        .flag("parallel-apply", true)
        .repos(sample::RULES)
        .start()?;
    narrate(&format!(
        "Landfall runs at {}, beside a stand-in for GitHub. The repository has 14 projects on\n\
         three Terraform versions, and no atlantis.yaml: dns, network, and four services in each of dev, staging\n\
         and prod, which all call one module. The team sre approves for prod. Applying it all a first time…",
        server.url
    ))?;
    let first = world.open(sample::repository(world))?;
    first.news()?;
    first.review(APPROVER, "APPROVED");
    first.say("atlantis apply")?;
    expect_green(world, &first, "apply")?;
    first.merge()?.news().map(drop)
}

/// Adds drift and a freeze to what the pull requests have left, and says where to look.
fn show_pages(world: &World, pull: &Pull) -> Result<()> {
    let server = world.front()?;
    let repo = format!("repo=localhost/{REPO}");
    sample::tamper(world)?;
    for action in [
        format!("check-now?{repo}&dir=network"),
        format!("check-now?{repo}&dir=dns"),
        format!("freeze?{repo}&match=network&reason=Firewall+incident&break_glass_teams=sre"),
    ] {
        let request = server.request(Method::POST, &format!("/api/v1/{action}"));
        let (status, text) = server.send(request.header("x-atlantis-token", *API_SECRET))?;
        ensure!(status < 300, "{action} was answered with {status}: {text}");
        world.settle()?;
    }

    narrate(&format!(
        "4. The pages. Meanwhile somebody has opened network's firewall by hand. This link signs you in, once:\n   {}\n",
        world.admin_link()?
    ))?;
    let wide = format!("pull?{repo}&number={}", pull.number);
    for (shows, page) in [
        ("The wide change", wide.as_str()),
        ("The locks that it holds", "locks"),
        ("Where main is not what is live", "estate"),
        ("Which project has the disk", "resources?q=disk"),
        ("The firewall and the experiment", "drift"),
        ("The freeze on network", "freezes"),
        ("Who did what", "audit"),
    ] {
        writeln!(io::stdout(), "   {shows:34}{}/{page}", server.url)?;
    }
    Ok(())
}

fn converse(pull: &Pull, abandoned: &Pull) -> Result<()> {
    narrate(
        "Your turn. Type a comment for the wide change, such as `atlantis status` or `atlantis apply`, or:\n   \
         review   a member of sre approves it\n   \
         push     you change the module again\n   \
         merge    you merge it\n   \
         switch   go to the abandoned pull request, to try `atlantis revert`, or back\n   \
         exit     end the demo, as Ctrl-D does",
    )?;
    let (mut here, mut other) = (pull, abandoned);
    for zone in 3.. {
        write!(io::stdout(), "\n#{}> ", here.number).and_then(|()| io::stdout().flush())?;
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            break;
        }
        match line.trim() {
            "" => {}
            "exit" | "quit" => break,
            "switch" => (here, other) = (other, here),
            "review" | "push" | "merge" if here.with(|it| it.closed) => {
                narrate("This pull request is closed.")?;
            }
            "review" => {
                here.review(APPROVER, "APPROVED");
                narrate("Approved.")?;
            }
            "push" => show(here.push(sample::in_zone(zone))?, Extent::Whole)?,
            "merge" => show(here.merge()?, Extent::Whole)?,
            text => show(here.comment("author", text)?, Extent::Whole)?,
        }
    }
    Ok(())
}

fn expect_green(world: &World, pull: &Pull, status: &str) -> Result<()> {
    ensure!(
        pull.status(status) == "success",
        "the {status} of #{} failed. The server logged:\n{}",
        pull.number,
        world.front()?.log()
    );
    Ok(())
}
