//! Times Atlantis-compatible servers side by side, against the GitHub stand-in.
//!
//! This is an example target because `cargo install --git` wants the workspace to have one package with a binary.

mod cloud;
mod loads;
mod site;
mod workloads;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::{
    site::{Sample, Site},
    workloads::Workload,
};

/// Times pull requests on each server in turn, from the webhook to the later of the result comment and the final
/// status. Needs `terraform` on PATH and providers in LANDFALL_TEST_PROVIDERS, which `scripts/bench` sees to.
#[derive(Parser)]
struct Options {
    /// The servers' binaries. Ratios are to the first, and `loads` runs on the last alone.
    #[arg(required = true)]
    servers: Vec<PathBuf>,
    /// The parts to run. Default: all.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// How many times each step is taken. The median is shown.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=20))]
    rounds: u8,
    /// Seconds added to each request to GitHub.
    #[arg(long, default_value = "0.1", value_parser = seconds)]
    latency: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// One project: open, push, apply.
    Small,
    /// One project among 1,000, in 22,000 files.
    Monorepo,
    /// 50 projects in one pull request.
    Wide,
    /// 20 pull requests at once.
    Burst,
    /// One and six projects on the real AWS provider.
    Aws,
    /// A script that calls Terraform, on the AWS provider.
    AwsScript,
    /// A script that calls Terragrunt, on the AWS provider.
    AwsTerragrunt,
    /// 300 resources, to apply and to refresh.
    AwsRefresh,
    /// The same, where the cloud allows 40 calls a second.
    AwsThrottled,
    /// 20 projects that each call 10 git modules.
    Modules,
    /// 1,000 webhooks at once, a 400-project pull request, idle memory and the time to start.
    Loads,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cores = std::thread::available_parallelism()?;
    println!(
        "{cores} cores, {:?} added to each GitHub request, median of {}",
        options.latency, options.rounds
    );
    for part in if options.only.is_empty() {
        Part::value_variants()
    } else {
        &options.only
    } {
        match part {
            Part::Small => compare(&workloads::SMALL, &options),
            Part::Monorepo => compare(&workloads::MONOREPO, &options),
            Part::Wide => compare(&workloads::WIDE, &options),
            Part::Burst => compare(&workloads::BURST, &options),
            Part::Aws => compare(&workloads::AWS, &options),
            Part::AwsScript => compare(&workloads::SCRIPT, &options),
            Part::AwsTerragrunt => compare(&workloads::TERRAGRUNT, &options),
            Part::AwsRefresh => compare(&workloads::REFRESH, &options),
            Part::AwsThrottled => compare(&workloads::THROTTLED, &options),
            Part::Modules => compare(&workloads::MODULES, &options),
            Part::Loads => options
                .servers
                .last()
                .map_or(Ok(()), |binary| loads::run(binary, options.latency)),
        }?;
    }
    Ok(())
}

fn compare(workload: &'static Workload, options: &Options) -> Result<()> {
    let rounds = options.rounds.into();
    let start = |binary: &PathBuf| Site::start(binary, workload, rounds, options.latency);
    let sites: Vec<_> = options.servers.iter().map(start).collect::<Result<_>>()?;
    // By server, round and step. The servers take turns, so that a busy spell on the machine hits them alike.
    let mut samples = vec![Vec::new(); sites.len()];
    let first: Vec<_> = sites
        .iter()
        .map(|site| Ok(vec![site.first_pull_request()?]))
        .collect::<Result<_>>()?;
    for _ in 0..rounds {
        for (site, samples) in sites.iter().zip(&mut samples) {
            samples.push(site.round(workload.steps)?);
        }
    }

    println!(
        "\n{}. Bare `terraform plan` of one project: {:.2} s\n",
        workload.title, sites[0].floor
    );
    println!(
        "| Step | Server | Seconds | Ratio | CPU seconds | Calls | Writes | Disk, MB | Throttled |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    print_rows("first pull request", &options.servers, &first);
    for (index, step) in workload.steps.iter().enumerate() {
        let of_step = |rounds: &Vec<Vec<Sample>>| rounds.iter().map(|round| round[index]).collect();
        print_rows(
            &step.to_string(),
            &options.servers,
            &samples.iter().map(of_step).collect::<Vec<_>>(),
        );
    }
    Ok(())
}

fn print_rows(step: &str, servers: &[PathBuf], samples: &[Vec<Sample>]) {
    let baseline = median(samples[0].iter().map(|sample| sample.seconds));
    for (server, samples) in servers.iter().zip(samples) {
        let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
        let seconds = of(|it| it.seconds);
        let cpu = of(|it| it.cpu_seconds);
        let disk = of(|it| it.disk_mb);
        let calls = of(|it| it.calls as f64);
        let writes = of(|it| it.writes as f64);
        let throttled = of(|it| it.throttled as f64);
        let ratio = seconds / baseline;
        println!(
            "| {step} | {} | {seconds:.2} | {ratio:.2} | {cpu:.2} | {calls:.0} | {writes:.0} | {disk:+.1} | {throttled:.0} |",
            name(server)
        );
    }
}

fn name(binary: &Path) -> impl std::fmt::Display {
    binary.file_name().unwrap_or_default().display()
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

/// By nearest rank.
fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}
