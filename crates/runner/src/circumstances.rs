//! What this machine brings to a plan.

use std::path::Path;

use crate::{Runner, disk};

/// Those that choose values, arguments or an account. Others, such as the host's name, differ between replicas.
const STEERING: [&str; 8] = [
    "ARM_",
    "AWS_",
    "AZURE_",
    "CLOUDSDK_",
    "GOOGLE_",
    "TERRAGRUNT_",
    "TF_",
    "TG_",
];
const MOST_FILES: usize = 5000;

impl Runner {
    /// A digest of them, since some are secret.
    pub fn steering_variables(&self) -> String {
        let all = self.host.env.iter();
        let steering: Vec<_> = all
            .filter(|(name, _)| STEERING.iter().any(|it| name.starts_with(it)))
            .collect();
        disk::sha256(format!("{steering:?}"))
    }

    /// Of a file or a folder of the operator's. `None` for a path that each run finds for itself. Blocks.
    pub fn digest_of_files(&self, path: &Path) -> Option<String> {
        let root = path.canonicalize().ok().filter(|_| path.is_absolute())?;
        let mut files = disk::files_under(&root, |it| it.ends_with(".git"));
        files.sort_by(|one, other| one.0.cmp(&other.0));
        // A link to a folder, as Kubernetes mounts them, adds nothing where that folder is listed too.
        let digest = |path: &Path| match path.canonicalize().ok()? {
            real if real.is_dir() => real.starts_with(&root).then(String::new),
            real => disk::read(&real).map(disk::sha256),
        };
        let digests = files.iter().take(MOST_FILES).map(|(path, _)| digest(path));
        let digests: String = digests.collect::<Option<_>>()?;
        (files.len() <= MOST_FILES).then(|| disk::sha256(digests))
    }
}
