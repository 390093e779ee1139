//! All that an apply needs of its plan, as one tar: a manifest, the plan file, and the files that differ from the commit.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, Metadata},
    io::{self, Read},
    ops::RangeInclusive,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::Instant,
};

use landfall_core::workflow::{BuiltIn, Step, Workflow};
use serde::{Deserialize, Serialize};
use tar::{Archive, Builder, EntryType, Header};

use super::{
    Run,
    init_inputs::locked_providers,
    place::{LOCK_FILE, Place, STACK_STAMP, TERRAGRUNT_CACHE},
};
use crate::{
    End, disk,
    error::{At, Error, Result},
};

const LARGEST: u64 = 1 << 30;
const FORMAT: u32 = 1;
/// Within Terraform's working folder. They are large, and the lock file says how to get them again.
const PROVIDER_DIRS: [&str; 2] = ["providers", "plugins"];

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// The project's directory, as an absolute path.
    dir: PathBuf,
    data_dir: PathBuf,
    has_plan: bool,
    has_providers: bool,
    /// The resources that the plan replaces.
    #[serde(default)]
    replaced: Vec<String>,
}

impl Run<'_> {
    pub(super) async fn bundle(&mut self) -> Result<Vec<u8>> {
        let start = Instant::now();
        let data_dir = self.data_dir();
        let summary = self.report.summary.as_ref();
        let replaced = summary
            .map(|plan| plan.replaced.clone())
            .unwrap_or_default();
        let changed = self.checkout.changed_paths().await?;
        let bundle = self
            .with_files(move |place| pack(place, data_dir, &changed, replaced))
            .await;
        self.report.add_time("bundle", start);
        bundle
    }

    pub(super) async fn restore(
        &mut self,
        bundle: Option<Vec<u8>>,
        workflow: &Workflow,
    ) -> Result<(), End> {
        let start = Instant::now();
        let plan_again = |why: String| End::PlanAgain { why };
        let bundle = bundle.ok_or_else(|| plan_again("the plan is no longer stored".to_owned()))?;
        let manifest = verify(&bundle)
            .map_err(|cause| plan_again(format!("the stored plan cannot be read: {cause}")))?;
        if manifest.dir != self.place.dir {
            return Err(plan_again(format!(
                "the plan was made in {} and would be applied in {}, which Terraform cannot do \
                 safely; the repository has been renamed, or the replicas differ in --data-dir",
                manifest.dir.display(),
                self.place.dir.display()
            )));
        }
        let applies_file = |step: &Step| {
            matches!(
                step,
                Step::BuiltIn {
                    kind: BuiltIn::Apply,
                    ..
                }
            )
        };
        if !manifest.has_plan && workflow.apply.iter().any(applies_file) {
            return Err(plan_again(
                "the plan stage left no file at $PLANFILE".to_owned(),
            ));
        }

        self.progress.expect_replaced(manifest.replaced.clone());

        let alone = self.checkout.exclusively().await;
        let changed = self
            .checkout
            .changed_paths()
            .await?
            .into_iter()
            .map(|path| self.place.root.join(path))
            .collect();
        let present = Present {
            changed,
            hook_times: self.checkout.hook_times(),
        };
        let lacks_providers = self
            .with_files(move |place| unpack(place, &manifest, &bundle, &present))
            .await?;
        drop(alone);
        self.lacks_providers = lacks_providers;
        self.report.add_time("bundle", start);
        Ok(())
    }
}

fn pack(
    place: &Place,
    data_dir: PathBuf,
    changed: &[String],
    replaced: Vec<String>,
) -> Result<Vec<u8>> {
    let is_left_out = |dir: &Path| {
        let in_data_dir = dir.parent().is_some_and(|parent| {
            parent == data_dir || disk::name(parent).starts_with(".terraform")
        });
        disk::name(dir) == ".git" || (in_data_dir && PROVIDER_DIRS.contains(&disk::name(dir)))
    };
    let own = [
        data_dir.clone(),
        place.dir.join(TERRAGRUNT_CACHE),
        place.dir.join(LOCK_FILE),
    ];
    let others = changed.iter().map(|path| place.root.join(path));
    let others =
        others.filter(|path| !path.starts_with(&data_dir) && !belongs_to_another(place, path));
    let mut files: BTreeMap<_, _> = own
        .into_iter()
        .chain(others)
        .flat_map(|path| disk::files_under(&path, is_left_out))
        .collect();
    files.retain(|path, _| {
        path.starts_with(&place.root) && *path != place.plan_file && !is_state(path, &data_dir)
    });

    let plan = fs::metadata(&place.plan_file)
        .ok()
        .filter(Metadata::is_file);
    if files.values().chain(&plan).map(Metadata::len).sum::<u64>() > LARGEST {
        let largest = files
            .iter()
            .max_by_key(|(_, file)| file.len())
            .map_or(&place.plan_file, |(path, _)| path);
        return Err(Error(format!(
            "the plan and the files that hooks and steps made exceed 1 GiB, so they cannot be stored; the largest is {}. \
             Write what the apply does not need to $TMPDIR",
            largest
                .strip_prefix(&place.root)
                .unwrap_or(largest)
                .display()
        )));
    }
    let has_providers = PROVIDER_DIRS
        .iter()
        .any(|name| disk::entries(&data_dir.join(name)).next().is_some());
    let manifest = Manifest {
        format: FORMAT,
        dir: place.dir.clone(),
        data_dir,
        has_plan: plan.is_some(),
        has_providers,
        replaced,
    };

    let mut tar = Builder::new(Vec::new());
    let json = serde_json::to_vec(&manifest).map_err(io::Error::other);
    json.and_then(|json| append(&mut tar, Path::new("manifest.json"), None, &json))
        .at(&place.dir)?;
    if let Some(plan) = &plan {
        fs::read(&place.plan_file)
            .and_then(|content| append(&mut tar, Path::new("plan"), Some(plan), &content))
            .at(&place.plan_file)?;
    }
    for (path, metadata) in &files {
        let name = Path::new("files").join(path.strip_prefix(&place.root).unwrap_or(path));
        let added = if metadata.is_symlink() {
            let mut header = Header::new_gnu();
            header.set_metadata(metadata);
            fs::read_link(path).and_then(|target| tar.append_link(&mut header, name, target))
        } else {
            fs::read(path).and_then(|content| append(&mut tar, &name, Some(metadata), &content))
        };
        // Another project's run may have removed its file since.
        added
            .or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound {
                    Ok(())
                } else {
                    Err(error)
                }
            })
            .at(path)?;
    }
    tar.into_inner().at(&place.dir)
}

fn append(
    tar: &mut Builder<Vec<u8>>,
    name: &Path,
    metadata: Option<&Metadata>,
    content: &[u8],
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    metadata
        .into_iter()
        .for_each(|metadata| header.set_metadata(metadata));
    header.set_size(content.len() as u64);
    tar.append_data(&mut header, name, content)
}

/// State moves on after the plan, so an old copy must never come back. In a working folder, the same name holds the
/// backend's settings.
fn is_state(path: &Path, data_dir: &Path) -> bool {
    let in_data_dir = path
        .parent()
        .is_some_and(|parent| parent == data_dir || disk::name(parent) == ".terraform");
    !in_data_dir
        && [".tfstate", ".tfstate.backup", ".tfstate.lock.info"]
            .iter()
            .any(|end| disk::name(path).ends_with(end))
}

/// Whether this is one of the files that Terraform or the server makes for another project.
fn belongs_to_another(place: &Place, path: &Path) -> bool {
    let name = disk::name(path);
    let is_own = [&place.show_file, &place.policy_file]
        .iter()
        .any(|own| *own == path);
    let is_plan = name.ends_with(&format!("{}.tfplan", place.workspace));
    let is_shown_plan = name.ends_with(".json") && path.with_extension("tfplan").exists();
    !is_own
        && (is_plan
            || is_shown_plan
            || [LOCK_FILE, STACK_STAMP].contains(&name)
            || name.ends_with("-policyout.json"))
}

/// Reads the whole bundle, so that a damaged one is refused before a file is touched.
fn verify(bundle: &[u8]) -> io::Result<Manifest> {
    let mut manifest = None::<Manifest>;
    let mut archive = Archive::new(bundle);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let is_plain = entry
            .path()?
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let is_whole = entry.raw_file_position() + entry.size() <= bundle.len() as u64;
        if !is_plain
            || !is_whole
            || !matches!(
                entry.header().entry_type(),
                EntryType::Regular | EntryType::Symlink
            )
        {
            return Err(io::Error::other("it holds a damaged entry"));
        }
        if manifest.is_none() {
            manifest = Some(serde_json::from_reader(entry.by_ref())?);
        }
    }
    let is_closed = bundle.ends_with(&[0; 1024]);
    manifest
        .filter(|manifest| is_closed && manifest.format == FORMAT)
        .ok_or_else(|| io::Error::other("it is cut off or has another format"))
}

/// What is in the checkout before a bundle is unpacked.
struct Present {
    changed: HashSet<PathBuf>,
    hook_times: Vec<RangeInclusive<i64>>,
}

impl Present {
    /// A hook's output is fresher than the bundle. Outside the project's own directory so is any later file, which may
    /// be what another project is applying.
    fn outranks(&self, path: &Path, bundled_at: u64, place: &Place) -> bool {
        let Ok(file) = path.symlink_metadata() else {
            return false;
        };
        let is_changed = path.ancestors().any(|path| self.changed.contains(path));
        let by_hook = self
            .hook_times
            .iter()
            .any(|time| time.contains(&disk::changed_at(&file)));
        is_changed
            && (by_hook
                || (!path.starts_with(&place.dir) && file.mtime() >= bundled_at.cast_signed()))
    }
}

/// Returns whether providers have to be installed.
fn unpack(place: &Place, manifest: &Manifest, bundle: &[u8], present: &Present) -> Result<bool> {
    let data_dir = &manifest.data_dir;
    let lock_file = place.dir.join(LOCK_FILE);
    place.discard_plan()?;
    let stale = disk::entries(data_dir).filter(|path| !PROVIDER_DIRS.contains(&disk::name(path)));
    // `TF_DATA_DIR` may name the project itself, or a folder that the bundle does not hold.
    if !place.dir.starts_with(data_dir) && data_dir.starts_with(&place.root) {
        for path in stale {
            disk::remove(&path).at(&path)?;
        }
    }
    let mut archive = Archive::new(bundle);
    for entry in archive.entries().at(&place.dir)?.skip(1) {
        let mut entry = entry.at(&place.dir)?;
        let name = entry.path().at(&place.dir)?.into_owned();
        let path = name.strip_prefix("files").map_or_else(
            |_| place.plan_file.clone(),
            |relative| place.root.join(relative),
        );
        let is_terraforms =
            path == place.plan_file || path == lock_file || path.starts_with(data_dir);
        if is_terraforms || !present.outranks(&path, entry.header().mtime().unwrap_or(0), place) {
            let folder = path.parent().unwrap_or(&place.root);
            fs::create_dir_all(folder)
                .and_then(|()| disk::remove(&path))
                .and_then(|()| entry.unpack(&path))
                .at(&path)?;
        }
    }
    let locked = locked_providers(&place.dir);
    let is_installed = match locked.is_empty() {
        true => disk::entries(&data_dir.join("plugins")).next().is_some(),
        false => locked
            .iter()
            .all(|provider| provider.is_installed(data_dir)),
    };
    Ok(manifest.has_providers && !is_installed)
}
