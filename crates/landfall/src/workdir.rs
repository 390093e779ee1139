//! The repository on a developer's own machine, read as the server would read it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use landfall_core::{
    RepoDir, Sha,
    config::{Catalog, RepoRules},
    settings::TerraformSettings,
};
use landfall_inspect::{Options, ParseCache, RepoIndex, Tree};
use landfall_toolchain::Toolchains;

#[derive(clap::Args)]
pub struct ToolArgs {
    /// Where downloaded programs are kept.
    #[arg(
        long,
        value_name = "DIR",
        env = "ATLANTIS_DATA_DIR",
        default_value = "~/.atlantis"
    )]
    data_dir: PathBuf,
    #[command(flatten, next_help_heading = "Terraform versions")]
    pub terraform: TerraformSettings,
}

impl ToolArgs {
    pub fn toolchains(&self) -> anyhow::Result<Toolchains> {
        let data_dir = match self.data_dir.strip_prefix("~") {
            Ok(rest) => std::env::home_dir()
                .context("there is no home directory: set --data-dir")?
                .join(rest),
            Err(_) => std::path::absolute(&self.data_dir)?,
        };
        Ok(Toolchains::new(&data_dir, &self.terraform))
    }
}

pub struct Workdir {
    /// The top of the git repository, or the directory itself outside one.
    pub root: PathBuf,
    /// The directory that was asked for.
    pub dir: RepoDir,
    pub index: RepoIndex,
    pub catalog: Catalog,
    branch: String,
    options: Options,
    cache: ParseCache,
}

/// What has changed since the merge base, uncommitted work included.
pub struct Change {
    pub files: Vec<String>,
    pub base: RepoIndex,
    /// `None` when the configuration there is broken, as it may be what the change mends.
    pub base_catalog: Option<Catalog>,
}

impl Workdir {
    /// `base` is the branch that a pull request would go to, which `atlantis.yaml` may tell projects apart by.
    pub fn open(
        dir: &Path,
        settings: &TerraformSettings,
        base: Option<&str>,
    ) -> anyhow::Result<Self> {
        let dir = dir
            .canonicalize()
            .with_context(|| format!("cannot open {}", dir.display()))?;
        anyhow::ensure!(dir.is_dir(), "{} is not a directory", dir.display());
        let top = dir.ancestors().find(|dir| dir.join(".git").exists());
        let root = top.unwrap_or(&dir).to_owned();
        let inside: RepoDir = dir.strip_prefix(&root)?.to_string_lossy().parse()?;
        let listing = [
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ];
        let mut ignored: HashSet<_> = top
            .map(|top| paths(top, &listing))
            .transpose()?
            .into_iter()
            .flatten()
            .collect();
        ignored.retain(|path| !Path::new(inside.as_str()).starts_with(path));
        let branch = base.map(str::to_owned).or_else(|| {
            ["refs/remotes/origin/HEAD", "HEAD"]
                .iter()
                .find_map(|name| git(top?, &["symbolic-ref", "--short", name]).ok())
        });
        let branch = branch
            .unwrap_or_default()
            .trim()
            .trim_start_matches("origin/")
            .to_owned();
        let options = Options {
            default_distribution: settings.default_tf_distribution,
            ..Options::default()
        };
        let cache = ParseCache::default();
        let index = RepoIndex::new(
            Tree::from_dir_without(&root, &ignored)?,
            &cache,
            options.clone(),
        )?;
        let catalog = index.catalog(&RepoRules::permissive(), &branch)?;
        Ok(Self {
            root,
            dir: inside,
            index,
            catalog,
            branch,
            options,
            cache,
        })
    }

    pub fn change_since(&self, revision: &str) -> anyhow::Result<Change> {
        let git = |args: &[&str]| git(&self.root, args);
        let base = git(&["merge-base", "--end-of-options", revision, "HEAD"]);
        let base: Sha = base
            .with_context(|| format!("cannot find the merge base with {revision:?}"))?
            .trim()
            .parse()?;
        let mut files = paths(
            &self.root,
            &[
                "diff",
                "-z",
                "--name-only",
                "--no-renames",
                base.as_str(),
                "--",
            ],
        )?;
        files.extend(paths(
            &self.root,
            &["ls-files", "-z", "--others", "--exclude-standard"],
        )?);
        let git_dir = git(&["rev-parse", "--absolute-git-dir"])?;
        let base = RepoIndex::new(
            Tree::from_git(Path::new(git_dir.trim_end()), &base)?,
            &self.cache,
            self.options.clone(),
        )?;
        Ok(Change {
            files,
            base_catalog: base.catalog(&RepoRules::permissive(), &self.branch).ok(),
            base,
        })
    }

    /// Whether a project's directory is at or below the one that was asked for.
    pub fn contains(&self, dir: &RepoDir) -> bool {
        self.dir.is_root() || Path::new(dir.as_str()).starts_with(self.dir.as_str())
    }
}

fn git(dir: &Path, args: &[&str]) -> anyhow::Result<String> {
    let output = Command::new("git")
        .args(args)
        .current_dir(dir)
        .output()
        .context("cannot run git")?;
    anyhow::ensure!(
        output.status.success(),
        "git {} failed: {}",
        args[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn paths(dir: &Path, args: &[&str]) -> anyhow::Result<Vec<String>> {
    Ok(git(dir, args)?
        .split_terminator('\0')
        .map(|path| path.trim_end_matches('/').to_owned())
        .collect())
}
