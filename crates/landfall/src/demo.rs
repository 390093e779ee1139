//! `landfall demo`: the real server, the GitHub stand-in and a sample repository, all on this machine.

mod programs;

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, ensure};
use clap::Args;
use landfall_testbed::{Files, Pull, World};
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

const MODULE: (&str, &str) = (
    "modules/naming/main.tf",
    include_str!("demo/sample/modules/naming/main.tf"),
);
const PROJECTS: [(&str, &str); 3] = [
    ("app", include_str!("demo/sample/app/main.tf")),
    ("database", include_str!("demo/sample/database/main.tf")),
    ("network", include_str!("demo/sample/network/main.tf")),
];

#[derive(Args)]
pub struct DemoArgs {
    /// A mirror of Terraform's releases, for a machine without micromamba.
    #[arg(long, value_name = "URL", env = "ATLANTIS_TF_DOWNLOAD_URL")]
    tf_download_url: Option<Url>,
}

pub fn run(args: DemoArgs) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let path = runtime.block_on(programs::provide(args.tf_download_url))?;
    let world = Arc::new(World::new(env::current_exe()?)?);
    let ending = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
let mut terminate = signal(SignalKind::terminate())?;
        let world = Arc::clone(&world);
        tokio::select! {
            played = tokio::task::spawn_blocking(move || play(&world, path)) => played?.map(|()| ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::from(130)),
            _ = terminate.recv() => Ok(ExitCode::from(143)),
        }
    });
    world.dismantle();
    // After a signal, a thread may still be reading the terminal.
    runtime.shutdown_background();
    ending
}

fn play(world: &World, path: OsString) -> Result<()> {
    let files = PROJECTS
        .iter()
        .fold(Files::from([MODULE]), |files, (name, source)| {
            files
                .with(format!("{name}/main.tf"), *source)
                .with(format!("{name}/backend.tf"), world.backend(name))
        });
    world.commit(files)?;
    let [.., newest] = programs::VERSIONS;
    let server = world
        .server()
        .env("PATH", path)
        .flag("default-tf-version", newest)
        .start()?;
    narrate(&format!(
        "Landfall runs at {}, beside a stand-in for GitHub.\nThe repository has three projects. Each needs another \
         Terraform version, and all call modules/naming.\nThere is no atlantis.yaml.",
        server.url
    ))?;

    narrate("You open a pull request that changes only the module.")?;
    let pull = world.open(renamed(1))?;
    show(&pull)?;
    ensure!(
        pull.status("plan") == "success",
        "the plan failed. The server logged:\n{}",
        server.log()
    );

    narrate("You comment: atlantis apply")?;
    show(pull.comment("author", "atlantis apply")?)?;
    ensure!(
        pull.status("apply") == "success",
        "the apply failed. The server logged:\n{}",
        server.log()
    );

    narrate(&format!(
        "This link signs you in to the server's pages, for as long as the demo runs:\n{}",
        world.admin_link()?
    ))?;
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        converse(&pull)?;
    }
    narrate("You merge the pull request.")?;
    show(pull.merge()?)
}

/// The module with another prefix for every name.
fn renamed(edition: usize) -> Files {
    Files::from([(
        MODULE.0,
        MODULE.1.replace("acme-", &format!("acme{edition}-")),
    )])
}

fn converse(pull: &Pull) -> Result<()> {
    narrate(
        "Your turn. Type a comment, such as `atlantis help` or `atlantis plan -d app -- -destroy`.\n\
         `push` changes the module again. `exit` or Ctrl-D merges and ends the demo.",
    )?;
    for edition in 2.. {
        write!(io::stdout(), "\n> ").and_then(|()| io::stdout().flush())?;
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            break;
        }
        match line.trim() {
            "" => {}
            "exit" | "quit" => break,
            "push" => show(pull.push(renamed(edition))?)?,
            text => show(pull.comment("author", text)?)?,
        }
    }
    Ok(())
}

fn narrate(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "\n{text}")
}

/// Prints the bot's new comments, as Markdown without its HTML, and the statuses.
fn show(pull: &Pull) -> Result<()> {
    let news = pull.news()?;
    let mut out = io::stdout().lock();
    writeln!(out, "{}", if news.is_empty() { "(no reply)" } else { "" })?;
    let is_markup = |line: &str| {
        ["<!--", "<details>", "</details>"]
            .iter()
            .any(|tag| line.starts_with(tag))
    };
    for line in news.lines().filter(|line| !is_markup(line)) {
        writeln!(out, "│ {line}")?;
    }
    Ok(writeln!(
        out,
        "\nStatuses: plan {}, apply {}",
        pull.status("plan"),
        pull.status("apply")
    )?)
}
