//! The `.git` of a checkout, which is for scripts alone.

use std::{fs, path::Path};

use crate::{
    Context, Mirror, disk,
    error::{At, Result},
    host::Host,
    sandbox::Access,
};

/// Answers a script's `git fetch origin` from `.git/origin`, while `origin` keeps the forge's address.
pub const REMOTE_HELPER: &str = r#"#!/bin/sh
read -r _
printf 'connect\n\n'
read -r _ service
if [ "$service" != git-upload-pack ]; then
  echo "This checkout holds no credential. To push, start the server with --write-git-creds." >&2
  exit 1
fi
echo
origin="$(git rev-parse --git-common-dir)/origin"
exec git -c uploadpack.allowAnySHA1InWant=true upload-pack "$origin"
"#;
pub const REMOTE_HELPER_NAME: &str = "git-remote-landfall";

/// Replaces `.git` with a repository that borrows the mirror's objects and holds no credential.
pub async fn write(
    host: &Host,
    mirror: &Mirror,
    root: &Path,
    index: &Path,
    context: &Context,
) -> Result<()> {
    let Context {
        scope, revision, ..
    } = context;
    let mut branches = vec![
        (scope.base_branch(), &revision.base),
        (scope.head_branch(), &revision.head),
    ];
    branches.dedup_by_key(|(name, _)| *name);
    branches.retain(|(name, _)| is_plain(name));
    let refs = |prefix| {
        branches
            .iter()
            .map(|(name, commit)| format!("{commit} {prefix}/{name}\n"))
            .collect::<String>()
    };

    let url = mirror
        .url()
        .unwrap_or_else(|| format!("https://{}.git", scope.repo()));
    let helper = if host.settings.write_git_creds {
        ""
    } else {
        "vcs = landfall\n"
    };
    let config = format!(
        "[core]\nrepositoryformatversion = 0\nbare = false\n[gc]\nauto = 0\n\
             [remote \"origin\"]\nurl = {url:?}\nfetch = +refs/heads/*:refs/remotes/origin/*\n{helper}"
    );
    let (head, local) = local_branches(context);
    let alternates = format!("{}\n", mirror.git_dir().join("objects").display());
    let pull_ref = format!(
        "{} refs/pull/{}/head\n",
        revision.head,
        scope.id().atlantis_number()
    );
    let files = [
        ("HEAD", head),
        ("config", config),
        ("packed-refs", local + &refs("refs/remotes/origin")),
        ("objects/info/alternates", alternates.clone()),
        ("origin/HEAD", format!("{}\n", revision.base)),
        ("origin/packed-refs", refs("refs/heads") + &pull_ref),
        ("origin/objects/info/alternates", alternates),
    ];

    let index = index.to_owned();
    let git_dir = root.join(".git");
    let policy = host
        .policy(Access::None)
        .with(root, Access::Write)
        .with(&index, Access::Read);
    let build = move || {
        let write = || {
            disk::remove(&git_dir)?;
            for dir in [
                "refs",
                "hooks",
                "info",
                "objects/info",
                "origin/refs",
                "origin/objects/info",
            ] {
                fs::create_dir_all(git_dir.join(dir))?;
            }
            files
                .iter()
                .try_for_each(|(name, content)| fs::write(git_dir.join(name), content))?;
            fs::copy(&index, git_dir.join("index")).map(drop)
        };
        write().at(&git_dir)
    };
    policy.within(build).await
}

/// `HEAD` and the lines of `packed-refs`. Whatever is checked out goes by the name of the pull request's branch.
fn local_branches(
    Context {
        scope, revision, ..
    }: &Context,
) -> (String, String) {
    let (own, base) = (scope.head_branch(), scope.base_branch());
    if !is_plain(own) {
        return (format!("{}\n", revision.commit), String::new());
    }
    let mut refs = format!("{} refs/heads/{own}\n", revision.commit);
    // A fork's branch may have the base's name, or be named as if it lay below it.
    let clashes = Path::new(own).starts_with(base) || Path::new(base).starts_with(own);
    if is_plain(base) && !clashes {
        refs += &format!("{} refs/heads/{base}\n", revision.base);
    }
    (format!("ref: refs/heads/{own}\n"), refs)
}

/// Whether git takes this for the name of a branch or a tag.
pub fn is_plain(name: &str) -> bool {
    let part_is_plain =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(part_is_plain)
        && !name.contains(|c: char| c.is_control() || " *?[\\:^~".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}
