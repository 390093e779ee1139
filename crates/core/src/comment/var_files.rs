use std::path::{Component, Path, PathBuf};

use super::with_one_dash;
use crate::RepoDir;

/// Refuses a `-var-file` that lies neither under the project's directory nor in an allowed one. Terraform quotes the
/// lines that it cannot parse, so such a flag would print any file into a comment.
pub fn check_var_files(
    extra_args: &[String],
    allowlist: &[impl AsRef<Path>],
) -> Result<(), String> {
    let named = extra_args
        .iter()
        .enumerate()
        .filter_map(|(index, argument)| {
            match with_one_dash(argument).strip_prefix("-var-file")? {
                "" => extra_args.get(index + 1).map(String::as_str),
                attached => attached.strip_prefix('='),
            }
        });
    for path in named {
        let allowed = if path.starts_with('/') {
            let path = without_dots(Path::new(path));
            allowlist
                .iter()
                .any(|dir| path.starts_with(without_dots(dir.as_ref())))
        } else {
            !path.starts_with('~') && path.parse::<RepoDir>().is_ok()
        };
        if !allowed {
            return Err(format!(
                "var file path {path} is not allowed: it must lie under the project's directory, or be an absolute \
                 path into a directory that this server allows"
            ));
        }
    }
    Ok(())
}

fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(clean.pop()),
            other => clean.push(other),
        }
    }
    clean
}
