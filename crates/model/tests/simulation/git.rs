//! Two repositories, each with a few root modules and one module that they share.

use fastrand::Rng;
use landfall_core::{ProjectId, RepoDir};

use crate::names;

/// 0 or 1.
pub type Repo = usize;

/// A later commit has a greater one.
pub type CommitId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dir {
    /// Both repositories reach one state through it.
    Network,
    App,
    Dns,
    /// It is not there at first.
    Queue,
}

impl Dir {
    pub const ALL: [Self; 4] = [Self::Network, Self::App, Self::Dns, Self::Queue];

    pub fn random(random: &mut Rng) -> Self {
        Self::ALL[random.usize(..Self::ALL.len())]
    }

    pub fn at(path: &RepoDir) -> Self {
        let path = path.as_str();
        let found = Self::ALL.into_iter().find(|dir| dir.as_str() == path);
        found.unwrap()
    }

    pub fn of(project: &ProjectId) -> Self {
        Self::at(&project.dir)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::App => "app",
            Self::Dns => "dns",
            Self::Queue => "queue",
        }
    }
}

/// What a repository says of one directory.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Source {
    sizes: [u8; 2],
    provisioner: u8,
    remark: u8,
    uses_module: bool,
    reads: Option<Dir>,
    /// This is in `atlantis.yaml`, and so no input of the project.
    is_named: bool,
}

/// A project's parsed inputs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Configuration {
    /// Of its two resources. The first is also its output.
    pub sizes: [u8; 2],
    /// The size of the module's resource, or 0 without the module.
    pub module: u8,
    /// It decides what an apply does, and no plan shows it.
    pub provisioner: u8,
    /// The project whose output it reads.
    pub reads: Option<Dir>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tree {
    dirs: [Option<Source>; 4],
    module: u8,
    /// A file that is among no project's known inputs.
    data: u8,
    /// The projects that add it to their second resource's size all the same.
    data_readers: [bool; 4],
}

#[derive(Debug, Clone, Copy)]
pub enum Edit {
    /// Sets the size of one resource, and adds the project if it is not there.
    Resize(Dir, usize, u8),
    ResizeModule(u8),
    /// Only the base has this one, since it reaches no project.
    SetData(u8),
    Provision(Dir),
    Remark(Dir),
    ToggleModule(Dir),
    ToggleName(Dir),
    /// Makes `app` read this project's output, and adds that if it is not there.
    Stack(Dir),
    Delete(Dir),
    /// Takes back what the branch has done to the directory.
    Revert(Dir),
    RevertAll,
}

impl Tree {
    fn initial(data_readers: [bool; 4]) -> Self {
        let source = |uses_module| Source {
            sizes: [1, 1],
            uses_module,
            ..Source::default()
        };
        Self {
            dirs: [
                Some(source(true)),
                Some(source(true)),
                Some(source(false)),
                None,
            ],
            module: 1,
            data: 0,
            data_readers,
        }
    }

    /// What the project reads beyond its known inputs.
    pub fn data(&self, dir: Dir) -> u8 {
        self.data * u8::from(self.data_readers[dir as usize])
    }

    pub fn project(&self, dir: Dir) -> Option<ProjectId> {
        self.dirs[dir as usize].map(|source| names::project_id(dir, source.is_named))
    }

    pub fn configuration(&self, dir: Dir) -> Option<Configuration> {
        self.dirs[dir as usize].map(|source| Configuration {
            sizes: source.sizes,
            module: if source.uses_module { self.module } else { 0 },
            provisioner: source.provisioner,
            reads: source.reads,
        })
    }

    /// Whether this tree has the project, and the change from `base` reaches it.
    pub fn is_reached(&self, dir: Dir, base: &Self) -> bool {
        self.dirs[dir as usize].is_some_and(|source| {
            base.dirs[dir as usize] != Some(source)
                || (source.uses_module && base.module != self.module)
        })
    }

    /// Whether two trees differ in a file that the project reads, as this tree has it.
    pub fn inputs_differ(&self, dir: Dir, one: &Self, other: &Self) -> bool {
        let files = |tree: &Self| {
            tree.dirs[dir as usize].map(|source| Source {
                is_named: false,
                ..source
            })
        };
        let uses_module = self.dirs[dir as usize].is_some_and(|source| source.uses_module);
        files(one) != files(other) || (uses_module && one.module != other.module)
    }

    fn edit(&mut self, edit: Edit, fork: &Self) {
        match edit {
            Edit::Resize(dir, resource, size) => self.add(dir).sizes[resource] = size,
            Edit::ResizeModule(size) => self.module = size,
            Edit::SetData(data) => self.data = data,
            Edit::Provision(dir) => self.add(dir).provisioner += 1,
            Edit::Remark(dir) => self.add(dir).remark += 1,
            Edit::ToggleModule(dir) => self.add(dir).uses_module ^= true,
            Edit::ToggleName(dir) => self.add(dir).is_named ^= true,
            Edit::Stack(upstream) => {
                self.add(upstream);
                self.add(Dir::App).reads = Some(upstream);
            }
            Edit::Delete(dir) => self.dirs[dir as usize] = None,
            Edit::Revert(dir) => self.dirs[dir as usize] = fork.dirs[dir as usize],
            Edit::RevertAll => *self = *fork,
        }
    }

    fn add(&mut self, dir: Dir) -> &mut Source {
        self.dirs[dir as usize].get_or_insert(Source {
            sizes: [1, 1],
            ..Source::default()
        })
    }

    fn merge(fork: &Self, ours: &Self, theirs: &Self) -> Option<Self> {
        let mut merged = *fork;
        merged.module = merge_line([fork, ours, theirs].map(|tree| tree.module))?;
        merged.data = merge_line([fork, ours, theirs].map(|tree| tree.data))?;
        for (index, dir) in merged.dirs.iter_mut().enumerate() {
            *dir = match [fork, ours, theirs].map(|tree| tree.dirs[index]) {
                [Some(fork), Some(ours), Some(theirs)] => Some(merge_source([fork, ours, theirs])?),
                sides => merge_line(sides)?,
            };
        }
        Some(merged)
    }
}

fn merge_source(sides: [Source; 3]) -> Option<Source> {
    Some(Source {
        sizes: [
            merge_line(sides.map(|it| it.sizes[0]))?,
            merge_line(sides.map(|it| it.sizes[1]))?,
        ],
        provisioner: merge_line(sides.map(|it| it.provisioner))?,
        remark: merge_line(sides.map(|it| it.remark))?,
        uses_module: merge_line(sides.map(|it| it.uses_module))?,
        reads: merge_line(sides.map(|it| it.reads))?,
        is_named: merge_line(sides.map(|it| it.is_named))?,
    })
}

/// `None` for a conflict.
fn merge_line<T: PartialEq>([fork, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == fork || ours == theirs {
        Some(theirs)
    } else {
        (theirs == fork).then_some(ours)
    }
}

struct Commit {
    tree: Tree,
    /// The newest commit of the base branch that it holds.
    fork: CommitId,
    /// The head and the base of a trial merge.
    merges: Option<(CommitId, CommitId)>,
}

pub struct Git {
    commits: Vec<Commit>,
    /// Each repository's base branch, oldest first.
    bases: [Vec<CommitId>; 2],
}

impl Git {
    pub fn new(data_readers: [bool; 4]) -> Self {
        let root = |fork| Commit {
            tree: Tree::initial(data_readers),
            fork,
            merges: None,
        };
        Self {
            commits: vec![root(0), root(1)],
            bases: [vec![0], vec![1]],
        }
    }

    pub fn tree(&self, commit: CommitId) -> &Tree {
        &self.commits[commit].tree
    }

    pub fn tip(&self, repo: Repo) -> CommitId {
        *self.bases[repo].last().unwrap()
    }

    /// The commits of the base branch from `oldest` on.
    pub fn bases_since(&self, repo: Repo, oldest: CommitId) -> impl Iterator<Item = CommitId> {
        let bases = self.bases[repo].iter().copied();
        bases.filter(move |&base| base >= oldest)
    }

    pub fn fork(&self, head: CommitId) -> CommitId {
        self.commits[head].fork
    }

    pub fn commit(&mut self, parent: CommitId, edits: &[Edit]) -> CommitId {
        let fork = self.fork(parent);
        let mut tree = *self.tree(parent);
        for &edit in edits {
            tree.edit(edit, self.tree(fork));
        }
        self.add(tree, fork)
    }

    /// `None` for a conflict.
    pub fn merged_tree(&self, head: CommitId, base: CommitId) -> Option<Tree> {
        Tree::merge(self.tree(self.fork(head)), self.tree(head), self.tree(base))
    }

    /// The same two commits always give the same merge.
    pub fn trial_merge(&mut self, head: CommitId, base: CommitId) -> Option<CommitId> {
        let merges = Some((head, base));
        if let Some(known) = self.commits.iter().position(|it| it.merges == merges) {
            return Some(known);
        }
        let merge = self.rebase(head, base)?;
        self.commits[merge].merges = merges;
        Some(merge)
    }

    pub fn rebase(&mut self, head: CommitId, base: CommitId) -> Option<CommitId> {
        let tree = self.merged_tree(head, base)?;
        Some(self.add(tree, base))
    }

    /// Merges into the base branch, and returns its new tip.
    pub fn land(&mut self, repo: Repo, head: CommitId) -> Option<CommitId> {
        let tip = self.rebase(head, self.tip(repo))?;
        self.commits[tip].fork = tip;
        self.bases[repo].push(tip);
        Some(tip)
    }

    fn add(&mut self, tree: Tree, fork: CommitId) -> CommitId {
        self.commits.push(Commit {
            tree,
            fork,
            merges: None,
        });
        self.commits.len() - 1
    }
}
