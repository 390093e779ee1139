//! Generates a repository of PROJECTS root modules (1,000 by default), and times reading it.
//!
//!     cargo run --release -p landfall-inspect --example speed -- [PROJECTS]

use std::{fs, hint::black_box, path::Path, process::Command, time::Instant};

use landfall_core::{Sha, config::RepoRules};
use landfall_inspect::{Options, ParseCache, RepoIndex, Tree};

const ROUNDS: usize = 5;
const MODULES: usize = 20;
/// Other files for each project, which only the server's case has.
const FILLER: usize = 17;

fn main() {
    let projects = std::env::args()
        .nth(1)
        .map_or(1_000, |count| count.parse().expect("a number of projects"));
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path();
    let bytes = generate(root, projects);
    println!(
        "{projects} projects, {} Terraform files, {:.1} MB",
        projects * 5 + MODULES,
        bytes as f64 / 1e6
    );
    time("every project from a directory, cold", |_| {
        inspect_all(root, projects)
    });

    for file in 0..projects * FILLER {
        write(
            root,
            &format!("apps/d{}/f{file}.yaml", file / 40),
            &file.to_string(),
        );
    }
    git(root, &["init", "-q"]);
    let first = commit(root);
    git(root, &["repack", "-qad"]);
    let cache = ParseCache::default();
    let select = |commit: &Sha, changed: &[String]| {
        let tree = Tree::from_git(&root.join(".git"), commit).unwrap();
        let index = RepoIndex::new(tree, &cache, Options::default()).unwrap();
        let catalog = index.catalog(&RepoRules::permissive(), "main").unwrap();
        let reached: Vec<_> = index
            .reached(&catalog, changed)
            .unwrap()
            .into_iter()
            .map(|it| it.project)
            .collect();
        black_box((
            index.facts(&reached[0]),
            index.upstream(&catalog, &reached).unwrap(),
        ));
        reached.len()
    };
    let changed = ["stacks/p7/outputs.tf".to_owned()];
    select(&first, &changed);
    let edit = |round| {
        write(
            root,
            &changed[0],
            &format!("output \"round\" {{\n  value = {round}\n}}\n"),
        );
        commit(root)
    };
    let commits: Vec<_> = (0..ROUNDS).map(edit).collect();
    time("one changed project from git, warm", |round| {
        assert_eq!(select(&commits[round], &changed), 1)
    });
    let files = |at| ["main", "outputs", "variables"].map(|name| format!("stacks/p{at}/{name}.tf"));
    let everything: Vec<_> = (0..projects).flat_map(files).collect();
    time("three changed files in every project, warm", |_| {
        assert_eq!(select(&first, &everything), projects)
    });
}

/// What `landfall inspect` asks.
fn inspect_all(root: &Path, count: usize) {
    let index = RepoIndex::new(
        Tree::from_dir(root).unwrap(),
        &ParseCache::default(),
        Options::default(),
    )
    .unwrap();
    let catalog = index.catalog(&RepoRules::permissive(), "main").unwrap();
    let projects: Vec<_> = index
        .all(&catalog)
        .into_iter()
        .map(|selected| selected.project)
        .collect();
    assert_eq!(projects.len(), count);
    for project in &projects {
        black_box((
            index.version(project),
            index.modules(project),
            index.findings(project),
        ));
    }
    black_box(index.upstream(&catalog, &projects).unwrap());
}

fn time(what: &str, work: impl Fn(usize)) {
    let before = cpu_ms();
    let start = Instant::now();
    (0..ROUNDS).for_each(work);
    println!(
        "{what}: {} ms of CPU, {} ms elapsed",
        (cpu_ms() - before) / ROUNDS,
        start.elapsed().as_millis() as usize / ROUNDS
    );
}

/// User and system time, with that of the git processes.
fn cpu_ms() -> usize {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(11)
        .take(4);
    ticks
        .map(|ticks| ticks.parse::<usize>().unwrap() * 10)
        .sum()
}

/// Every file differs, so that the cache saves nothing.
fn generate(root: &Path, projects: usize) -> usize {
    let mut bytes = 0;
    for at in 0..MODULES {
        let read = format!(
            "output \"policy{at}\" {{\n  value = file(\"${{path.module}}/policy.json\")\n}}\n"
        );
        bytes += write(root, &format!("modules/m{at}/main.tf"), &read);
    }
    for at in 0..projects {
        let repeat = |block: &str| {
            (0..4)
                .map(|n| block.replace('#', &format!("p{at}_{n}")))
                .collect::<String>()
        };
        let resources = repeat(
            "resource \"aws_subnet\" \"#\" {\n  count      = 3\n  vpc_id     = module.net.id\n  \
             cidr_block = cidrsubnet(var.#, 8, count.index)\n  tags       = { Name = \"#-${count.index}\" }\n}\n",
        );
        let state = |at| format!("bucket = \"states\"\n    key    = \"p{at}\"");
        let main = format!(
            "module \"net\" {{\n  source = \"../../modules/m{}\"\n}}\ndata \"terraform_remote_state\" \"up\" {{\n  \
             backend = \"s3\"\n  config = {{\n    {}\n  }}\n}}\n{resources}",
            at % MODULES,
            state(at / 10),
        );
        let versions = format!(
            "terraform {{\n  required_version = \">= 1.5\"\n  required_providers {{\n    \
             aws = {{ source = \"hashicorp/aws\", version = \"~> 6.{at}\" }}\n  }}\n}}\n"
        );
        for (name, text) in [
            ("main", main),
            ("versions", versions),
            (
                "backend",
                format!(
                    "terraform {{\n  backend \"s3\" {{\n    {}\n  }}\n}}\n",
                    state(at)
                ),
            ),
            (
                "variables",
                repeat("variable \"#\" {\n  type    = string\n  default = \"10.0.0.0/16\"\n}\n"),
            ),
            (
                "outputs",
                repeat("output \"#\" {\n  value = [for subnet in aws_subnet.# : subnet.id]\n}\n"),
            ),
        ] {
            bytes += write(root, &format!("stacks/p{at}/{name}.tf"), &text);
        }
    }
    bytes
}

fn write(root: &Path, name: &str, text: &str) -> usize {
    let file = root.join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
    text.len()
}

fn commit(root: &Path) -> Sha {
    git(root, &["add", "-A"]);
    git(root, &["commit", "-qm", "change"]);
    git(root, &["rev-parse", "HEAD"]).trim().parse().unwrap()
}

fn git(root: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args([
        "-c",
        "user.name=speed",
        "-c",
        "user.email=speed@example.com",
        "-c",
        "gc.auto=0",
    ]);
    let output = git.args(args).current_dir(root).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
