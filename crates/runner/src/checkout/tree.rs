//! A folder of files that can be brought back to a commit at the cost of what differs.
//!
//! The server's git works from the mirror and an index of its own. The `.git` in the folder is for scripts alone.

use std::{
    collections::HashSet,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use landfall_core::Sha;
use rustix::io::Errno;

use super::{Wanted, git_dir, original::Original};
use crate::{
    Mirror, disk,
    error::{At, Result},
    files::{Area, Changes, Layer, Listing},
    git::{self, Git, Mirrors},
    host::Host,
    sandbox::{Access, Policy},
};

pub struct Tree {
    host: Arc<Host>,
    pub mirror: Mirror,
    /// Holds the index, and the files while they are not in use. It goes with this.
    private: PathBuf,
    path: PathBuf,
    /// The commit whose files it holds.
    commit: Option<Sha>,
    lacks_files: bool,
    /// As it was last asked for.
    dated: Option<SystemTime>,
    /// What it held after each step of its making, the commit first.
    stages: Vec<Stage>,
    /// It is not known to hold just what the last stage lists.
    is_used: bool,
    /// As [`Tree::changes`] found it, if nothing has been changed since but within what was added then.
    left: Option<Arc<Listing>>,
    /// On the way to another commit. It spares a large repository a new listing.
    moving: Option<Move>,
    original: Option<Original>,
    /// An original has been put back, which git takes for a change until it has read the file.
    is_index_stale: bool,
}

struct Move {
    before: Arc<Listing>,
    rewritten: Vec<PathBuf>,
}

impl Move {
    fn from(before: Arc<Listing>) -> Self {
        Self {
            before,
            rewritten: Vec::new(),
        }
    }
}

struct Stage {
    /// Equal keys after equal stages give equal files.
    key: String,
    listing: Arc<Listing>,
}

enum Step<'a> {
    Commit,
    Externals,
    Layers(&'a [Layer]),
}

impl Tree {
    pub fn new(host: Arc<Host>, mirror: Mirror, private: PathBuf) -> Result<Self> {
        let path = private.join("tree");
        fs::create_dir_all(&path).at(&path)?;
        Ok(Self {
            host,
            mirror,
            private,
            path,
            commit: None,
            lacks_files: false,
            dated: None,
            stages: Vec::new(),
            is_used: false,
            left: None,
            moving: None,
            original: None,
            is_index_stale: false,
        })
    }

    pub fn index(&self) -> PathBuf {
        self.private.join("index")
    }

    /// Takes over the folder that [`Tree::hand_over`] has left.
    pub fn adopt(&mut self, from: &Path, commit: Sha, listing: Option<Listing>) -> io::Result<()> {
        fs::rename(from.join("index"), self.index())?;
        fs::rename(from.join("tree"), &self.path)?;
        self.commit = Some(commit);
        self.moving = listing.map(Arc::new).map(Move::from);
        Ok(())
    }

    pub async fn hand_over(self, to: &Path) -> Result<Listing> {
        let path = self.path.clone();
        let listing = tokio::task::spawn_blocking(move || Listing::of(&path)).await?;
        fs::rename(&self.private, to).at(to).map(|()| listing)
    }

    pub fn move_to(&mut self, path: &Path) -> Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| fs::set_permissions(&self.path, Permissions::from_mode(0o755)))
            .and_then(|()| fs::rename(&self.path, path))
            .at(path)?;
        self.path = path.to_owned();
        Ok(())
    }

    pub fn park(&mut self) -> Result<()> {
        self.move_to(&self.private.join("tree"))
    }

    pub fn git(&self, name: &'static str) -> Result<Git> {
        let mut git = self.mirror.git(name);
        git.command
            .current_dir(&self.path)
            .env("GIT_WORK_TREE", &self.path)
            .env("GIT_INDEX_FILE", self.index());
        let mut policy = self
            .host
            .policy(Access::Read)
            .with("/dev/null", Access::Write);
        [&self.path, &self.private]
            .into_iter()
            .for_each(|dir| policy.set(dir, Access::Write));
        policy.confine(&mut git.command)?;
        Ok(git)
    }

    fn policy(&self) -> Policy {
        self.host
            .policy(Access::None)
            .with(&self.path, Access::Write)
    }

    pub async fn prepare(&mut self, wanted: &Wanted, mirrors: &Mirrors) -> Result<()> {
        self.forget_changes();
        let Wanted { context, roots, .. } = wanted;
        let mut layers = wanted.layers.clone();
        layers.retain(Layer::changes_checkout);
        let branches = (context.scope.head_branch(), context.scope.base_branch());
        let mut steps = vec![(format!("{:?}", (&context.revision, branches)), Step::Commit)];
        if !context.externals.is_empty() {
            steps.push((format!("{:?}", context.externals), Step::Externals));
        }
        if !layers.is_empty() {
            let ids: Vec<_> = layers.iter().map(Layer::id).collect();
            let roots = layers.iter().any(Layer::names_origin).then_some(roots);
            steps.push((format!("{:?}", (ids, roots)), Step::Layers(&layers)));
        }
        let is_dated = wanted.dated.is_none_or(|time| self.dated == Some(time));
        let in_common = |stages: &[Stage]| {
            let pairs = stages.iter().zip(&steps).filter(|_| is_dated);
            pairs
                .take_while(|(stage, (key, _))| stage.key == *key)
                .count()
        };

        self.go_back(in_common(&self.stages).max(1)).await?;
        let kept = match self.is_index_stale && wanted.is_for_scripts {
            true => 0,
            false => in_common(&self.stages),
        };
        if let ([commit], 0) = (self.stages.as_slice(), kept) {
            self.moving = Some(Move::from(commit.listing.clone()));
        }
        self.stages.truncate(kept);
        self.is_used = true;
        for (key, step) in steps.into_iter().skip(kept) {
            let taken = self.take_step(step, wanted, mirrors).await;
            let (path, moved) = (self.path.clone(), self.moving.take());
            taken?;
            let list = move || {
                match moved {
                    Some(Move { before, rewritten }) => {
                        Arc::unwrap_or_clone(before).updated(&path, &rewritten, ".git".as_ref())
                    }
                    None => Listing::of(&path),
                }
                .into_baseline(&path)
            };
            let listing = Arc::new(tokio::task::spawn_blocking(list).await??);
            self.stages.push(Stage { key, listing });
        }
        Ok(())
    }

    async fn take_step(
        &mut self,
        step: Step<'_>,
        wanted: &Wanted,
        mirrors: &Mirrors,
    ) -> Result<()> {
        match step {
            Step::Commit => {
                let context = &wanted.context;
                self.check_out(&context.revision.commit).await?;
                self.dated = wanted.dated;
                if let Some(time) = wanted.dated {
                    self.moving = None;
                    self.date_files(time).await?;
                }

                git_dir::write(&self.host, &self.mirror, &self.path, &self.index(), context).await
            }
            Step::Externals => {
                wanted
                    .context
                    .externals
                    .lay(&self.host, mirrors, &self.path)
                    .await
            }
            Step::Layers(layers) => {
                let (layers, roots) = (layers.to_vec(), wanted.roots.clone());
                let lay =
                    move || (layers.iter()).try_for_each(|it| it.lay(&[Area::Checkout], &roots));
                self.policy().within(lay).await
            }
        }
    }

    async fn date_files(&self, time: SystemTime) -> Result<()> {
        let root = self.path.clone();
        let date = move || {
            disk::remove(&root.join(".git")).at(&root)?;
            let all = Listing::of(&root)
                .changes_since(&Listing::default())
                .written;
            all.iter()
                .try_for_each(|path| disk::set_times(&root.join(path), time).at(path))
        };
        self.policy().within(date).await?;
        // Git would take them all for changed.
        self.refresh_index().await
    }

    async fn refresh_index(&self) -> Result<()> {
        let git = self.git("update-index")?.args(["-q", "--refresh"]);
        Ok(git.run().await.map(drop)?)
    }

    /// Not where the files are dated, since one that is put back would stand out.
    pub async fn expect_write(&mut self, path: PathBuf) -> Result<()> {
        let Some(stage) = self
            .stages
            .last()
            .filter(|_| self.dated.is_none() && self.original.is_none())
        else {
            return Ok(());
        };
        let (root, listing) = (self.path.clone(), stage.listing.clone());
        self.original = self
            .policy()
            .within(move || Ok(Original::read(&root, path, &listing)))
            .await?;
        Ok(())
    }

    pub async fn changes(&mut self) -> Result<Changes> {
        let path = self.path.clone();
        let start = self.stages.last().map(|it| it.listing.clone());
        let compare = move || {
            let listing = Listing::of(&path);
            (listing.changes_since(&start.unwrap_or_default()), listing)
        };
        let (changes, listing) = tokio::task::spawn_blocking(compare).await?;
        self.left = Some(Arc::new(listing));
        Ok(changes)
    }

    pub fn forget_changes(&mut self) {
        self.left = None;
    }

    /// The commit's files that still have its bytes.
    pub async fn unmodified(&self) -> Result<HashSet<PathBuf>> {
        let mut git = self
            .git("ls-files")?
            .args(["-z", "-t", "--cached", "--modified"]);
        git.command
            .env("GIT_CONFIG_PARAMETERS", "'core.fileMode=false'");
        let mut files = HashSet::new();
        for line in git::names(&git.run().await?) {
            match line.split_at_checked(2) {
                Some(("H ", path)) => files.insert(path.into()),
                Some((_, path)) => files.remove(Path::new(path)),
                None => false,
            };
        }
        Ok(files)
    }

    /// Removes all that a run has added or changed.
    pub async fn clean(&mut self) -> Result<()> {
        self.go_back(self.stages.len()).await
    }

    /// Leaves the files of the last of the first `most` stages that is still whole. If none is, it leaves what remains of
    /// the commit.
    async fn go_back(&mut self, most: usize) -> Result<()> {
        if !self.is_used && self.stages.len() <= most {
            return Ok(());
        }
        let last = self.stages.last().filter(|_| !self.is_used);
        let known = last.map(|it| it.listing.clone()).or(self.left.take());
        self.stages.truncate(most);
        self.is_used = true;
        let stages = std::mem::take(&mut self.stages).into_iter();
        let (keys, mut listings): (Vec<_>, Vec<_>) = stages.map(|it| (it.key, it.listing)).unzip();
        let (root, original) = (self.path.clone(), self.original.take());
        let lacked_files = std::mem::replace(&mut self.lacks_files, true);
        let remove = move || {
            let mut now = known.unwrap_or_else(|| Arc::new(Listing::of(&root)));
            let is_put_back =
                original.map_or(Ok(false), |it| it.put_back(&root, &mut now, &mut listings))?;
            let whole = listings.iter().rposition(|it| now.includes(it));
            let kept = listings
                .get(whole.unwrap_or(0))
                .cloned()
                .unwrap_or_default();
            let mut added = now.changes_since(&kept).written;
            added.dedup_by(|inside, folder| inside.starts_with(folder));
            for path in added {
                disk::remove(&root.join(&path)).at(path)?;
            }
            listings.truncate(whole.map_or(0, |last| last + 1));
            Ok((listings, is_put_back))
        };
        let (whole, is_put_back) = self.policy().within(remove).await?;
        self.stages = keys
            .into_iter()
            .zip(whole)
            .map(|(key, listing)| Stage { key, listing })
            .collect();
        self.lacks_files = lacked_files || self.stages.is_empty();
        self.is_index_stale |= is_put_back;
        self.is_used = false;
        Ok(())
    }

    /// Makes every tracked file what it is in `commit`.
    pub async fn check_out(&mut self, commit: &Sha) -> Result<()> {
        if std::mem::take(&mut self.is_index_stale) && !self.lacks_files {
            self.lacks_files = self.refresh_index().await.is_err();
        }
        let reset = ["--reset", commit.as_str()];
        let is_there = match self.commit.take() {
            Some(current) if current == *commit && !self.lacks_files => true,
            Some(current) => {
                // This looks only at the files that differ between the two.
                let advance = ["-m", current.as_str(), commit.as_str()];
                let (written, changed) = tokio::join!(
                    self.read_tree(if self.lacks_files { &reset } else { &advance }),
                    self.mirror.changed_files(&current, commit)
                );
                // Attributes decide the bytes of files that have not changed, as by their line ends.
                let is_attributes = |path: &String| Path::new(path).ends_with(".gitattributes");
                if let Some((moving, changed)) = self.moving.as_mut().zip(changed.as_ref().ok()) {
                    moving.rewritten.extend(changed.iter().map(PathBuf::from));
                }
                written.is_ok() && changed.is_ok_and(|it| !it.iter().any(is_attributes))
            }
            None => false,
        };
        if !is_there {
            self.moving = None;
            for path in disk::entries(&self.path).chain([self.index()]) {
                self.host.layout.discard(&path)?;
            }
            self.read_tree(&reset).await?;
        }
        (self.commit, self.lacks_files) = (Some(commit.clone()), false);
        Ok(())
    }

    async fn read_tree(&self, args: &[&str]) -> Result<()> {
        let lock = self.private.join("index.lock");
        disk::remove(&lock).at(&lock)?;
        let git = self
            .git("read-tree")?
            .args(["-u", "--no-recurse-submodules"])
            .args(args.iter().copied());
        match self.mirror.mend(git.run().await) {
            // Git does not say why it could not write a file.
            Err(_) if disk::free_space(&self.path) < 1 << 20 => {
                Err(io::Error::from(Errno::NOSPC)).at(&self.path)
            }
            result => Ok(result.map(drop)?),
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // The next start removes what is left.
        let _ = self.host.layout.discard(&self.private);
    }
}
