//! Writes submodules, LFS content and tags into a checkout. Every path that it leaves there is relative or a mirror's.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Address, Externals, Part, join};
use crate::{
    Mirror, disk,
    error::{At, Error, Result},
    git::{Declared, Git, Listing, Mirrors, Tag},
    host::Host,
    sandbox::{Access, Policy},
};

const LFS_FILTER: &str = "[filter \"lfs\"]\nclean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\n\
    process = git-lfs filter-process\nrequired = true\n";

impl Externals {
    /// `root` holds the commit's files and a `.git`, and nothing has run in it. An LFS file that it does not get is
    /// removed, so that nothing takes the pointer for the content.
    pub(crate) async fn lay(&self, host: &Host, mirrors: &Mirrors, root: &Path) -> Result<()> {
        let policy = host.policy(Access::Read).with("/dev/null", Access::Write);
        let policy = policy.with(root, Access::Write);
        let mut laid: Vec<Repository> = Vec::new();
        for part in &self.parts {
            let mirror = mirrors.named(&part.mirror);
            let mut repository = Repository {
                host,
                policy: &policy,
                root,
                part,
                listing: mirror.listing(&part.commit).await?,
                url: mirror.url().unwrap_or_default(),
                mirror,
                git_dir: ".git".into(),
            };
            if !part.path.is_empty() {
                let (parent, Declared { name, url, .. }) = (laid.iter().rev())
                    .find_map(|parent| Some((parent, parent.declared(&part.path)?)))
                    .ok_or_else(|| Error(format!("the commit has no submodule {:?}", part.path)))?;
                let address = Address::resolve(&parent.url, url);
                repository.url = address.as_ref().map_or(&**url, Address::as_str).to_owned();
                repository.git_dir = parent.git_dir.join("modules").join(name);
                repository.check_out(parent, name).await?;
            }
            if !self.keeps_pointers {
                repository.lay_lfs().await?;
                repository.lay_tags().await?;
            }
            laid.push(repository);
        }
        Ok(())
    }
}

struct Repository<'a> {
    host: &'a Host,
    policy: &'a Policy,
    root: &'a Path,
    part: &'a Part,
    mirror: Mirror,
    listing: Arc<Listing>,
    /// Its `origin`, as a clone by hand would have it.
    url: String,
    /// From the root.
    git_dir: PathBuf,
}

impl Repository<'_> {
    fn declared(&self, path: &str) -> Option<&Declared> {
        let mut submodules = self.listing.submodules.iter();
        let submodule = submodules.find(|it| join(&self.part.path, &it.path) == path)?;
        submodule.declared.as_ref()
    }

    /// Works on the files and the index that scripts see, by the mirror's configuration.
    fn git(&self, name: &'static str) -> Result<Git> {
        let tree = self.root.join(&self.part.path);
        let mut git = self.mirror.git(name);
        git.command
            .current_dir(&tree)
            .env("GIT_WORK_TREE", &tree)
            .env(
                "GIT_INDEX_FILE",
                self.root.join(&self.git_dir).join("index"),
            );
        self.policy.confine(&mut git.command)?;
        Ok(git)
    }

    /// Leaves what `git submodule update --init` would, but borrows the objects.
    async fn check_out(&self, parent: &Self, name: &str) -> Result<()> {
        let Part { path, commit, .. } = self.part;
        let url = quoted(&self.url);
        let back = |from: &Path| "../".repeat(from.components().count());
        let config = format!(
            "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = {}\n[gc]\nauto = 0\n\
             [remote \"origin\"]\nurl = {url}\nfetch = +refs/heads/*:refs/remotes/origin/*\n\
             fetch = +HEAD:refs/remotes/origin/HEAD\n",
            quoted(&(back(&self.git_dir) + path)),
        );
        let objects = self.mirror.git_dir().join("objects");
        let git_dir = self.root.join(&self.git_dir);
        let link = format!(
            "gitdir: {}{}\n",
            back(path.as_ref()),
            self.git_dir.display()
        );
        let entry = format!("[submodule {}]\nactive = true\nurl = {url}\n", quoted(name));
        let texts = [
            (git_dir.join("HEAD"), format!("{commit}\n")),
            (git_dir.join("config"), config),
            (
                git_dir.join("objects/info/alternates"),
                format!("{}\n", objects.display()),
            ),
            (self.root.join(path).join(".git"), link),
            (self.root.join(&parent.git_dir).join("config"), entry),
        ];
        let write = move || {
            for dir in ["refs", "objects/info"].map(|name| git_dir.join(name)) {
                fs::create_dir_all(&dir).at(&dir)?;
            }
            texts.iter().try_for_each(|(path, text)| append(path, text))
        };
        self.policy.within(write).await?;
        let options = ["-u", "--reset", "--no-recurse-submodules", commit.as_str()];
        self.mirror
            .mend(self.git("read-tree")?.args(options).run().await)?;
        Ok(())
    }

    /// Also for a script's `git fetch --tags`, which `.git/origin` answers.
    async fn lay_tags(&self) -> Result<()> {
        if self.part.tags.is_empty() {
            return Ok(());
        }
        let refs: String = self.part.tags.iter().map(Tag::packed_ref).collect();
        let git_dir = self.root.join(&self.git_dir);
        let files = ["packed-refs", "origin/packed-refs"].map(|name| git_dir.join(name));
        let write = move || files.iter().try_for_each(|file| append(file, &refs));
        self.policy.within(write).await
    }

    async fn lay_lfs(&self) -> Result<()> {
        if self.listing.lfs_files.is_empty() {
            return Ok(());
        }
        let (part, mirror, listing) =
            (self.part.clone(), self.mirror.clone(), self.listing.clone());
        let tree = self.root.join(&part.path);
        let config = self.root.join(&self.git_dir).join("config");
        let write = move || {
            for (index, file) in listing.lfs_files.iter().enumerate() {
                let path = tree.join(&file.path);
                if part.has_lfs(index) {
                    // Over the pointer, whose mode is the file's.
                    let object = mirror.lfs_object(&file.pointer);
                    let mut content = disk::open(&object).at(&object)?;
                    File::create(&path)
                        .and_then(|mut to| io::copy(&mut content, &mut to))
                        .at(&path)?;
                } else {
                    fs::remove_file(&path).at(&path)?;
                }
            }
            append(&config, LFS_FILTER)
        };
        self.policy.within(write).await?;

        // Git would take a file for changed by its size alone, so the index forgets the pointers' sizes.
        let (mut entries, mut removed) = (Vec::new(), Vec::new());
        for (index, file) in self.listing.lfs_files.iter().enumerate() {
            let path = file.path.as_os_str().as_bytes();
            if self.part.has_lfs(index) {
                entries.extend([file.entry.as_bytes(), b"\t", path, b"\0"].concat());
            } else {
                removed.extend([path, b"\0"].concat());
            }
        }
        let updates: [(&[_], _); 2] = [
            (&["-z", "--index-info"], entries),
            (&["-z", "--assume-unchanged", "--stdin"], removed),
        ];
        for (options, input) in updates.into_iter().filter(|(_, input)| !input.is_empty()) {
            let update = self.git("update-index")?.args(options.iter().copied());
            update.input(self.host, &input)?.run().await?;
        }
        Ok(())
    }
}

fn append(path: &Path, text: &str) -> Result<()> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .at(path)
}

/// As a git configuration file has it.
fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("\"{escaped}\"")
}
