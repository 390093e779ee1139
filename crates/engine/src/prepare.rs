//! The first unit of a command: fetch, merge, pre hooks, and finding its projects.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use landfall_core::{
    ProjectId, Revision,
    comment::{Action, CommandName},
    config::RepoOptions,
    outcome::PhaseTime,
};
use landfall_report::{DeletedProject, Notice, Refusal};
use landfall_runner::Context;
use landfall_store::CommandId;

use crate::{
    Engine,
    documents::{Command, Order, Origin, Record, Setup, Subject},
    halt::Halt,
    requirements::Evidence,
    select::Selection,
    worker::{Held, Later},
};

/// What a command will work on.
#[derive(Default)]
pub struct Found {
    pub picks: Vec<Pick>,
    /// All that the change reaches, when the command looked at all of it.
    pub reached: Option<Vec<ProjectId>>,
    pub deleted: Vec<DeletedProject>,
    /// What each project of the pull request depends on, within it.
    pub upstream: Vec<(ProjectId, Vec<ProjectId>)>,
    pub options: RepoOptions,
}

pub struct Pick {
    pub subject: Subject,
    pub refusal: Option<Refusal>,
}

pub struct Prepared {
    pub setup: Setup,
    pub found: Found,
    /// The commenter's teams, for `approve_policies`.
    pub teams: Vec<String>,
}

impl Engine {
    pub(crate) async fn prepare(self: &Arc<Self>, id: CommandId, held: &Held) -> Result<()> {
        let mut view = self.store.view(&held.pull).await?;
        let (command, records): (Command, _) = (view.command(id).await?, view.projects().await?);
        drop(view);
        let order = &command.document;
        let only_hooks = matches!(order.request.action, Action::Unlock | Action::Cancel);
        let prepared = match order.name() {
            _ if order.stop.is_some() => Err(Halt::Stopped),
            name if only_hooks && !self.has_hooks(&order.pull, name) => Ok(None),
            _ => self.gather(&command, records, held).await.map(Some),
        };
        let prepared = match prepared {
            Err(halt) if order.stop.is_none() => Err(halt.unless_worth_retrying(held)?),
            other => other,
        };

        let Some(mut decision) = self.conclude_work(held).await? else {
            return Ok(());
        };
        let mut command: Command = decision.tx.command(id).await?;
        let name = command.document.name();
        match prepared {
            _ if command.document.stop.is_some() => decision.end(command).await?,
            Ok(Some(prepared)) if !only_hooks => decision.launch(command, prepared).await?,
            Err(Halt::HookFailed(error)) => {
                decision
                    .report_failure(&mut command, Notice::Errored(name, error))
                    .await?;
                decision.end(command).await?;
            }
            // Locks must be freed even where the branch cannot be checked out.
            other if only_hooks => {
                if name == CommandName::Unlock {
                    decision.unlock(true).await?;
                    decision.notice(Notice::Unlocked).await?;
                }
                command.document.setup = other.ok().flatten().map(|prepared| prepared.setup);
                decision.wind_up(command).await?;
            }
            Err(Halt::Refused(refusal)) => {
                decision
                    .fail(command, Notice::Refused(name, refusal))
                    .await?
            }
            Err(Halt::Errored(error)) => {
                decision.fail(command, Notice::Errored(name, error)).await?
            }
            _ => return Err(Later(Default::default()).into()),
        }
        decision.commit().await
    }

    async fn gather(
        self: &Arc<Self>,
        command: &Command,
        records: Vec<Record>,
        held: &Held,
    ) -> Result<Prepared, Halt> {
        let order = &command.document;
        let (pull, name, began) = (&order.pull, order.name(), Instant::now());
        let revision = held
            .unwanted
            .run_until_cancelled(self.revision(order, &records))
            .await
            .ok_or(Halt::Stopped)??;
        let (context, fetching) = (order.context(&revision), began.elapsed());
        let hooked = self.pre_hooks(command, &context, held).await?;

        let mut found = Found::default();
        if !matches!(name, CommandName::Unlock | CommandName::Cancel) {
            let needs_files = hooked || self.settings.pulls.include_git_untracked_files;
            let checkout = match needs_files {
                true => Some(self.runner.checkout(&context).await?),
                false => None,
            };
            found = Selection::new(self, order, &revision, records, checkout)
                .await?
                .run()
                .await?;
            self.drop_forbidden_projects(order, &context, &mut found)
                .await?;
        }

        let evidence = Evidence::new(self, pull);
        for pick in found
            .picks
            .iter_mut()
            .filter(|_| name == CommandName::Plan && !order.is_scheduled())
        {
            pick.refusal = evidence.unmet(name, &pick.subject, None).await?;
        }
        let has_scripts = found.picks.iter().any(|pick| pick.subject.has_scripts());
        let (approved, mergeable) = if has_scripts {
            evidence.for_scripts().await
        } else {
            Default::default()
        };
        let teams = match name {
            CommandName::ApprovePolicies => self.policy_teams(&pull.id.repo, &order.user).await?,
            _ => vec![],
        };
        let setup = Setup {
            revision,
            complete: found.reached.is_some(),
            has_dependants: found
                .upstream
                .iter()
                .any(|(_, upstream)| !upstream.is_empty()),
            automerge: found
                .options
                .automerge
                .unwrap_or(self.settings.pulls.automerge),
            abort_on_failure: false,
            approved,
            mergeable,
            deleted: std::mem::take(&mut found.deleted),
            phases: vec![
                PhaseTime::new("fetch", fetching),
                PhaseTime::new("select", began.elapsed() - fetching),
            ],
        };
        Ok(Prepared {
            setup,
            found,
            teams,
        })
    }

    async fn drop_forbidden_projects(
        &self,
        order: &Order,
        context: &Context,
        found: &mut Found,
    ) -> Result<()> {
        let teams = match &order.origin {
            _ if self.repo_config.current().team_authz.is_none()
                || self.trusts_bot(&order.user) =>
            {
                return Ok(());
            }
            Origin::Comment { teams, .. } => teams.clone(),
            Origin::Api { .. }
            | Origin::Drift {
                scheduled: false, ..
            } => vec![crate::access::API_TEAM.to_owned()],
            _ => return Ok(()),
        };
        for pick in std::mem::take(&mut found.picks) {
            let project = Some((context.clone(), pick.subject.id().clone()));
            if self
                .teams_allow(
                    &order.pull.id.repo,
                    &order.user,
                    &teams,
                    order.name(),
                    project,
                )
                .await?
            {
                found.picks.push(pick);
            } else {
                found.reached = None;
            }
        }
        Ok(())
    }
}

impl Order {
    pub fn context(&self, revision: &Revision) -> Context {
        let mut comment_args = self.request.extra_args.clone();
        match &self.request.action {
            Action::Import { address, id } => comment_args.extend([address.clone(), id.clone()]),
            Action::StateRm { addresses } => comment_args.extend(addresses.iter().cloned()),
            _ => {}
        }
        Context {
            pull: self.pull.clone(),
            revision: revision.clone(),
            user: self.user.clone(),
            comment_args,
        }
    }
}

impl Subject {
    pub fn has_scripts(&self) -> bool {
        self.project
            .workflow
            .as_ref()
            .is_some_and(landfall_core::workflow::Workflow::has_scripts)
    }
}
