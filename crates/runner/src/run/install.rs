//! Brings back the providers that a layer leaves out, by the lock file alone. The project's own `init` is not run again:
//! it may need arguments and variables, and would fetch modules anew.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{
    Run,
    init_inputs::{LockedProvider, locked_providers},
};
use crate::{
    End,
    configuration::LOCK_FILE,
    disk,
    error::{At, Result},
    files::{Area, Layer, Roots, packages},
    host::Env,
    session::Listen,
};

/// A directory that has been initialised.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Initialised {
    dir: PathBuf,
    data_dir: PathBuf,
}

impl Initialised {
    /// The lock file says where Terraform ran, since its working folder can be anywhere.
    fn of(data_dir: PathBuf, project_dir: &Path, roots: &Roots) -> Self {
        let is_own = |dir: &&Path| {
            [&roots.checkout, &roots.tmp, &roots.home]
                .into_iter()
                .flatten()
                .any(|root| dir.starts_with(root))
        };
        let mut above = data_dir.ancestors().skip(1).take_while(is_own);
        let dir = above.find(|it| it.join(LOCK_FILE).exists());
        Self {
            dir: dir.unwrap_or(project_dir).to_owned(),
            data_dir,
        }
    }

    fn missing(&self) -> Vec<LockedProvider> {
        let mut locked = locked_providers(&self.dir);
        locked.retain(|provider| !provider.is_installed(&self.data_dir));
        locked
    }

    /// Before Terraform 0.14 there is no lock file to go by.
    fn is_complete(&self) -> bool {
        match self.dir.join(LOCK_FILE).exists() {
            true => self.missing().is_empty(),
            false => self.data_dir.join("plugins").exists(),
        }
    }
}

impl Run<'_> {
    /// Links what this disk has or the store can get, and notes the rest for [`Run::install_providers`].
    pub(super) async fn link_providers(
        &mut self,
        layers: Vec<Layer>,
        more: Option<PathBuf>,
    ) -> Result<()> {
        let places = layers.iter().flat_map(Layer::packages);
        let data_dir = |(area, name): &(Area, crate::Name)| {
            let path = self.session.roots.of(*area)?.join(name.path());
            let folder = match packages::is_before_0_14(&path) {
                true => &path,
                false => packages::shelf(&path).filter(|it| it.ends_with("providers"))?,
            };
            let is_cache = *area == Area::Home && name.path().starts_with(".cache");
            folder.parent().filter(|_| !is_cache).map(Path::to_owned)
        };
        let data_dirs: BTreeSet<_> = places.filter_map(data_dir).chain(more).collect();
        crate::packages::link_as_they_were(&self.session, self.checkout.pool(), layers).await?;
        for data_dir in data_dirs {
            let roots = self.session.roots.clone();
            let look = move |place: &super::Place| {
                let initialised = Initialised::of(data_dir, &place.dir, &roots);
                Ok((initialised.is_complete(), initialised))
            };
            let (mut is_complete, initialised) = self.with_files(look).await?;
            let Initialised { dir, data_dir } = initialised.clone();
            // Terragrunt initialises a dependency by itself.
            let is_own = dir.starts_with(&self.place.dir)
                || (self.spec.terragrunt.is_none() && self.start.plan.is_some());
            if !is_complete
                && data_dir == dir.join(".terraform")
                && (is_own || self.start.plan.is_some())
            {
                self.supply.link_locked(&dir, &self.terraform_env()).await;
                let again = initialised.clone();
                is_complete = self.with_files(move |_| Ok(again.is_complete())).await?;
            }
            self.supply.hold_providers(&dir);
            if !is_complete && is_own {
                self.lacks_providers.push(initialised);
            }
        }
        Ok(())
    }

    /// By hand only `init` needs these, so a workflow may set them for its plan alone.
    pub(super) fn download_vars(&self) -> Env {
        const STARTS: [&str; 5] = [
            "TF_TOKEN_",
            "TF_CLI_CONFIG_FILE",
            "SSL_CERT_",
            "XDG_",
            "NETRC",
        ];
        let mut vars = self.vars.clone();
        vars.retain(|name, _| {
            STARTS.iter().any(|it| name.starts_with(it)) || name.to_uppercase().ends_with("_PROXY")
        });
        vars
    }

    /// Has Terraform download the missing ones in a folder of its own, with this run's credentials.
    pub(super) async fn install_providers(&mut self, initialised: Initialised) -> Result<(), End> {
        let mut args = vec!["-input=false".to_owned(), "-backend=false".to_owned()];
        if !initialised.dir.join(LOCK_FILE).exists() {
            let ran = self.run_init(&args).await;
            return self.show_if_failed(ran);
        }
        let folder = initialised.data_dir.join(disk::random_name());
        let prepare = {
            let (initialised, folder) = (initialised.clone(), folder.clone());
            move |_: &_| write_configuration(&initialised, &folder).at(&folder)
        };
        let mirrors = self.with_files(prepare).await?;
        let store = self.runner.providers.dir();
        let mirrors = mirrors.iter().filter(|it| !it.starts_with(store));
        args.extend(mirrors.map(|it| format!("-plugin-dir={}", it.display())));
        let mut launch = self.plain_launch(&["init"], &args);
        launch.dir = folder.clone();
        let planned = self.start.planned().map(|it| it.download_vars.clone());
        launch.env.extend(
            planned
                .unwrap_or_default()
                .into_iter()
                .chain(self.vars.clone()),
        );

        launch.env.retain(|name, _| {
            !name.starts_with("TF_CLI_ARGS")
                && !["TF_DATA_DIR", "TF_WORKSPACE"].contains(&name.as_str())
        });
        let ran = self.exec("init", launch, Listen::Log).await;
        let is_done = ran.result.is_ok();
        let move_in = move |_: &_| {
            for provider in initialised.missing().iter().filter(|_| is_done) {
                let to = provider.folder(&initialised.data_dir);
                fs::create_dir_all(to.parent().unwrap_or(&to))
                    .and_then(|()| disk::remove(&to))
                    .and_then(|()| fs::rename(provider.folder(&folder.join(".terraform")), &to))
                    .at(&to)?;
            }
            disk::remove(&folder).at(&folder)
        };
        self.with_files(move_in).await?;
        self.show_if_failed(ran)
    }
}

/// One that asks for the missing providers and nothing else. Returns the `-plugin-dir`s of the last `init`.
fn write_configuration(initialised: &Initialised, folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let Initialised { dir, data_dir } = initialised;
    let requirement = |(index, it): (usize, &LockedProvider)| {
        (
            format!("p{index}"),
            json!({"source": it.address, "version": it.version}),
        )
    };
    let required: serde_json::Map<_, _> = initialised
        .missing()
        .iter()
        .enumerate()
        .map(requirement)
        .collect();
    fs::create_dir_all(folder)?;
    let configuration = json!({"terraform": {"required_providers": required}});
    fs::write(folder.join("main.tf.json"), configuration.to_string())?;
    fs::copy(dir.join(LOCK_FILE), folder.join(LOCK_FILE))?;
    symlink(dir.join("terraform.d"), folder.join("terraform.d"))?;
    let recorded = disk::read(&data_dir.join("plugin_path")).unwrap_or_default();
    let mirrors: Vec<PathBuf> = serde_json::from_slice(&recorded).unwrap_or_default();
    Ok(mirrors.iter().map(|it| dir.join(it)).collect())
}
