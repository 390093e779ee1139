//! Puts the pull request's states into a run's folders, and takes them out again.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use super::{Run, place::TERRAGRUNT_CACHE};
use crate::{
    Name, Rescue, Rescued, RunOutcome, State, disk,
    error::{Error, Result},
    files::{Area, Changes, Layer, Roots},
    state::{Found, begins_like_a_state},
};

/// What Terraform writes when it cannot reach its backend.
const ERRORED: &str = "errored.tfstate";

/// The states among what a run has written.
#[derive(Default)]
pub struct Taken {
    /// Where they lie.
    pub files: Vec<(Area, PathBuf)>,
    /// Where Terragrunt has copied one of the checkout to, and from.
    pub copies: Vec<(Name, Name)>,
    /// A `local` backend's place, if it only seems to be in the operator's home.
    in_private_home: Option<PathBuf>,
}

impl Taken {
    /// The next pull request would find an empty state there, or an old one, and make everything again.
    pub fn check_backend(&self) -> Result<()> {
        let Some(file) = &self.in_private_home else {
            return Ok(());
        };
        Err(Error(format!(
            "the `local` backend keeps its state in ~/{}, but the sandbox gives each run a home of its own, which \
             other pull requests do not see. The operator can share the state's folder with --sandbox-allow-write",
            file.display()
        )))
    }
}

/// Looks through one run's changes.
struct Search {
    roots: Roots,
    given: Vec<State>,
    writes_state: bool,
    /// What may have initialised a backend before this run.
    earlier: Vec<Layer>,
}

#[derive(Default)]
struct Sighted {
    /// Each as it is to be kept, and as it lies.
    states: Vec<(State, State)>,
    /// The file of each backend that was initialised, if it is a `local` one.
    backends: Vec<Option<PathBuf>>,
    errored: Option<State>,
}

impl Search {
    fn through(&self, written: &[(Area, Vec<PathBuf>)]) -> Result<Sighted> {
        let names: HashSet<_> = (self.given.iter().map(|it| it.path.path().file_name())).collect();
        let mut sighted = Sighted::default();
        let mut areas = Vec::new();
        for (area, written) in written {
            let Some(root) = self.roots.of(*area) else {
                continue;
            };
            let laid = self.earlier.iter().map(|layer| layer.files_in(*area));
            let found = Found::backends(root, written, &laid.collect::<Result<Vec<_>>>()?.concat());
            sighted.backends.extend(found.backends.clone());
            areas.push((area, root, written, found));
        }
        // With a backend elsewhere, a file that looks like a state is most likely a copy that a script has pulled.
        let is_all_local = sighted.backends.iter().all(Option::is_some);
        for (area, root, written, found) in areas {
            let may_be_state = |path: &Path| {
                let name = disk::name(path);
                let is_new = name.ends_with(".tfstate")
                    || (is_all_local
                        && !name.ends_with(".backup")
                        && begins_like_a_state(&root.join(path)));
                names.contains(&path.file_name())
                    || (self.writes_state && is_new && name != ERRORED)
            };

            let settle = |state: State| (state.clone().out_of_terragrunts_cache(root), state);
            if is_all_local || *area == Area::Checkout {
                let states = found.states(*area, written, may_be_state);
                sighted.states.extend(states.into_iter().map(settle));
            }

            let errored = (written.iter()).find(|it| self.writes_state && it.ends_with(ERRORED));
            sighted.errored = sighted.errored.or_else(|| {
                Some(State {
                    area: *area,
                    content: disk::read_text(&root.join(errored?))?,
                    path: Name::new(errored?.clone())?,
                })
            });
        }
        Ok(sighted)
    }
}

/// Where `file` lies below `root`, unless a link on the way leads out.
fn really_below(file: &Path, root: &Path) -> Option<PathBuf> {
    let real = file.ancestors().find_map(|it| it.canonicalize().ok())?;
    let inside = file.strip_prefix(root).ok()?;
    real.starts_with(root).then(|| inside.to_owned())
}

impl Run<'_> {
    /// A state that the commit holds stays if it is a later version of the stored one.
    pub(super) async fn lay_out_states(&self, copies: Vec<(Name, Name)>) -> Result<()> {
        let states = self.states.to_vec();
        if states.is_empty() {
            return Ok(());
        }
        let roots = self.session.roots.clone();
        self.with_files(move |_| {
            for state in &states {
                let Some(root) = roots.of(state.area) else {
                    continue;
                };
                let own_copies = (copies.iter()).filter(|(_, original)| {
                    state.area == Area::Checkout && *original == state.path
                });
                for name in own_copies.map(|(copy, _)| copy).chain([&state.path]) {
                    let path = root.join(name.path());
                    let present = disk::read_text(&path).unwrap_or_default();
                    if state.is_newer_than(&present) != Some(false) {
                        disk::write_atomically(&path, &state.content)?;
                    }
                }
            }
            Ok(())
        })
        .await
    }

    /// Takes every state out of `changes`, and gives `outcome` those that the run has changed.
    pub(super) async fn collect_states(
        &mut self,
        changes: &mut [(Area, Changes)],
        outcome: &mut RunOutcome,
    ) -> Result<Taken> {
        let writes_state = self.spec.stage.writes_state();
        let search = Search {
            roots: self.session.roots.clone(),
            given: self.states.to_vec(),
            writes_state,
            // A hook may have initialised other projects too, which says nothing of this one's plan.
            earlier: match writes_state {
                true => self.start.checkout_layers(),
                false => Vec::new(),
            },
        };
        let written: Vec<_> =
            (changes.iter().map(|(area, it)| (*area, it.written.clone()))).collect();
        let find =
            move |place: &super::Place| Ok((search.through(&written)?, place.plan_file.exists()));
        let (sighted, has_plan_file) = self.with_files(find).await?;

        let roots = &self.session.roots;
        let is_own = |file: &PathBuf| {
            let mut own = [&roots.checkout, &roots.tmp].into_iter().flatten();
            own.any(|root| file.starts_with(root))
        };
        self.report.has_local_state = match sighted.backends.as_slice() {
            [] => has_plan_file && !self.spec.has_backend,
            backends => backends.iter().all(|it| it.as_ref().is_some_and(is_own)),
        };
        let mut local = sighted.backends.iter().flatten();
        let mut taken = Taken {
            in_private_home: local.find_map(|file| really_below(file, roots.home.as_ref()?)),
            ..Taken::default()
        };

        let mut changed = BTreeMap::<_, State>::new();
        let mut left_out = HashSet::new();
        for (state, lying) in sighted.states {
            let path = lying.path.path().to_owned();
            let is_cached = path.iter().any(|it| it == TERRAGRUNT_CACHE);
            left_out.extend(lying.companions().map(|it| (lying.area, it)));
            taken.files.push((lying.area, path));
            match self.states.iter().find(|it| it.content == state.content) {
                Some(given) if is_cached => taken.copies.push((lying.path, given.path.clone())),
                Some(given) if given.location() == state.location() => {}
                _ => {
                    let known = changed.entry(state.location()).or_insert(state.clone());
                    if state.is_newer_than(&known.content) == Some(true) {
                        *known = state;
                    }
                }
            }
        }
        left_out.extend(taken.files.clone());
        for (area, changes) in changes.iter_mut().filter(|_| !left_out.is_empty()) {
            (changes.written).retain(|path| !left_out.contains(&(*area, path.clone())));
        }

        outcome.states = changed.into_values().collect();
        outcome.errored_state = sighted.errored.as_ref().map(|it| it.content.clone());
        self.rescue(sighted.errored, outcome).await?;
        Ok(taken)
    }

    async fn rescue(&mut self, errored: Option<State>, outcome: &mut RunOutcome) -> Result<()> {
        let rescued = Rescued {
            scope: self.spec.context.scope.id(),
            workspace: self.spec.project.workspace.clone(),
            project: Some(self.spec.project.clone()),
            states: outcome.states.iter().cloned().chain(errored).collect(),
        };
        if !rescued.states.is_empty() {
            let layout = self.runner.host.layout.clone();
            let write = tokio::task::spawn_blocking(move || Rescue::write(&layout, &rescued));
            match write.await? {
                Ok(rescue) => outcome.rescue = Some(rescue),
                // The checkout stays, in case the database does not get them either.
                Err(error) => {
                    tracing::warn!(%error, "cannot keep a copy of a state");
                    return Ok(());
                }
            }
        }
        self.checkout.state_is_safe();
        Ok(())
    }
}
