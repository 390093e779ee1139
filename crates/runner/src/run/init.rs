//! The `init` step, which is left out when nothing that it depends on has changed.

use std::sync::LazyLock;

use landfall_core::version::LocatedConstraint;
use regex::Regex;

use super::{Run, Tools, init_inputs::InitInputs, place::LOCK_FILE, words};
use crate::{End, disk, output::pattern, session::Ran};

/// In Terraform's working folder. It holds the digest of the inputs of the last `init` there.
const STAMP: &str = "landfall-init";
const STALE_BACKEND: [&str; 3] = [
    "Backend configuration changed",
    "Backend initialization required",
    "state migration",
];

impl Run<'_> {
    /// Only a plan can follow a skipped `init`, since only that step makes up for it when Terraform objects.
    pub(super) async fn init(
        &mut self,
        extra: Vec<String>,
        after_script: bool,
        before_plan: bool,
    ) -> Result<(), End> {
        // Terragrunt initialises when it must, and may allow mock outputs only to the command that follows.
        if self.terragrunt.is_some() && (before_plan || self.spec.stage.writes_state()) {
            self.skipped_init = Some(extra);
            return Ok(());
        }
        let lock_file = self.place.dir.join(LOCK_FILE);
        let is_locked = self.is_at_least(0, 14)
            && lock_file.exists()
            && self.checkout.is_tracked(&lock_file).await?;
        let defaults: &[&str] = if is_locked {
            &["-input=false"]
        } else {
            &["-input=false", "-upgrade"]
        };
        let args = words::override_flags(defaults, &extra);

        // Only a script's own `init` may have configured the backend for this one.
        let mut keep_backend =
            extra.is_empty() && (after_script || !self.checkout.hook_times().is_empty());
        let mut request = self.spec.stage.version_request().ok().cloned();
        loop {
            let inputs = self.init_inputs(&args);
            let stamp = self.data_dir().join(STAMP);
            let data_dir = self.data_dir();
            let lock_file = lock_file.clone();
            let prepare = move |_: &_| {
                let recorded = disk::read_text(&stamp);
                if before_plan && recorded.is_some() && recorded == inputs.digest() {
                    return Ok(false);
                }
                let mut stale = Vec::new();
                // A replica with an empty disk would know nothing of an earlier backend either.
                if !keep_backend {
                    stale.extend(
                        ["terraform.tfstate", "environment"].map(|name| data_dir.join(name)),
                    );
                }
                if !is_locked {
                    stale.push(lock_file);
                }
                stale.push(stamp);
                // Terraform will say so if one of them stays and is in its way.
                for path in stale {
                    let _ = disk::remove(&path);
                }
                Ok(true)
            };
            if !self.with_files(prepare).await? {
                self.session
                    .log("Nothing that init depends on has changed.\n".to_owned())
                    .await;
                self.skipped_init = Some(extra);
                return Ok(());
            }

            let ran = self.run_init(&args).await;
            if ran.result.is_ok() {
                let inputs = self.init_inputs(&args);
                let stamp = self.data_dir().join(STAMP);
                let record = move |_: &_| {
                    inputs
                        .digest()
                        .map_or(Ok(()), |digest| disk::write_atomically(&stamp, digest))
                };
                // Without the stamp, the next run initialises again.
                let _ = self.with_files(record).await;
                return Ok(());
            }
            if keep_backend && ran.failed_with(&STALE_BACKEND) {
                keep_backend = false;
                continue;
            }
            let Some(request) = request.as_mut() else {
                return self.show(ran);
            };
            let mut found = unmet_constraints(&ran, self.spec.project.dir.as_str());
            found.retain(|constraint| !request.required.contains(constraint));
            if found.is_empty() {
                return self.show(ran);
            }
            request.required.extend(found);
            let choice = self.runner.toolchains.choose(request).await?;
            if choice.release == self.tools.choice.release {
                return self.show(ran);
            }
            self.report.choice = Some(choice.clone());
            self.tools = Tools::install(&self.runner.toolchains, choice).await?;
        }
    }

    /// For a restored plan: the backend and the modules are in place, and the lock file names the versions.
    pub(super) async fn install_providers(&mut self) -> Result<(), End> {
        let ran = self
            .run_init(&["-input=false".to_owned(), "-backend=false".to_owned()])
            .await;
        self.show_if_failed(ran)
    }

    fn init_inputs(&self, args: &[String]) -> InitInputs {
        let mut env = self.session.env.clone();
        env.retain(|name, _| name.starts_with("TF_"));
        env.extend(self.vars.clone());
        let named_config = env.remove("TF_CLI_CONFIG_FILE");
        InitInputs {
            release: self.tools.choice.release.clone(),
            args: args.to_vec(),
            env,
            dir: self.place.dir.clone(),
            data_dir: self.data_dir(),
            cli_config: named_config
                .map_or_else(|| self.session.home().join(".terraformrc"), Into::into),
        }
    }
}

/// The `required_version` lines that Terraform quotes when a module excludes it.
fn unmet_constraints(ran: &Ran, project_dir: &str) -> Vec<LocatedConstraint> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"on (\S+) line ([0-9]+), in terraform:[\s│]+[0-9]+:[^\n]*required_version\s*=\s*"([^"\n]+)""#,
        )
    });
    let text = ran.transcript.text.to_string();
    let located = |(_, [file, line, constraint]): (&str, [&str; 3])| LocatedConstraint {
        constraint: constraint.to_owned(),
        file: format!("{project_dir}/{file}")
            .trim_start_matches("./")
            .to_owned(),
        line: line.parse().unwrap_or(0),
    };
    QUOTED
        .captures_iter(&text)
        .map(|found| located(found.extract()))
        .collect()
}
