//! Where Landfall's defaults differ from Atlantis. The migration guide's table is generated from this list.

use landfall_core::{
    Project, Requirement,
    comment::CommandName,
    config::ServerConfig,
    settings::{
        ApprovalScope, CheckoutStrategy, GitCredsScope, Sandbox, Settings, StatusScope,
        VersionPolicy,
    },
};

use super::repository::Checkout;

pub struct Difference {
    pub topic: &'static str,
    pub here: &'static str,
    /// How to get Atlantis's behaviour.
    pub way_back: Option<&'static str>,
    /// Whether a set-up that starts will meet it.
    matters: fn(&SetUp) -> bool,
}

pub(super) struct SetUp<'a> {
    pub settings: &'a Settings,
    pub config: &'a ServerConfig,
    pub checkout: Option<&'a Checkout>,
}

impl SetUp<'_> {
    /// Without a checkout, any project may exist.
    fn any_project(&self, test: impl Fn(&Project) -> bool) -> bool {
        self.checkout
            .is_none_or(|checkout| checkout.projects.iter().any(test))
    }

    fn allows(&self, command: CommandName) -> bool {
        self.settings.pulls.allow_commands.contains(&command)
    }

    fn requires_approval(&self) -> bool {
        let Some(checkout) = self.checkout else {
            return self.config.uses(Requirement::Approved);
        };
        let lists = checkout.projects.iter().flat_map(|it| {
            [
                &it.plan_requirements,
                &it.apply_requirements,
                &it.import_requirements,
            ]
        });
        lists
            .flatten()
            .any(|requirement| *requirement == Requirement::Approved)
    }
}

pub(super) fn describe(set_up: &SetUp) -> String {
    let line = |Difference {
                    topic,
                    here,
                    way_back,
                    ..
                }: &Difference| {
        let way_back = way_back
            .map(|way| format!("\n  As in Atlantis: {way}"))
            .unwrap_or_default();
        format!("\n- {topic}: {here}{way_back}")
    };
    let lines: String = DIFFERENCES
        .iter()
        .filter(|difference| (difference.matters)(set_up))
        .map(line)
        .collect();
    format!("Where this set-up will behave differently from Atlantis:\n{lines}")
}

pub const DIFFERENCES: &[Difference] = &[
    Difference {
        topic: "Webhook secret",
        here: "The server does not start without one.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "Who may give a command",
        here: "Only people who can write to the repository, unless a team allowlist or `team_authz` decides.",
        way_back: Some("`--gh-team-allowlist='*:*'`"),
        matters: |it| it.settings.team_allowlist().is_empty() && it.config.team_authz.is_none(),
    },
    Difference {
        topic: "Bots",
        here: "A bot account may only plan.",
        way_back: Some("`--allow-bots=NAME,…`"),
        matters: |it| it.settings.pulls.allow_bots.is_empty(),
    },
    Difference {
        topic: "Checkout",
        here: "The pull request is planned as merged into its base. A conflict stops the plan, `undiverged` takes \
               effect, and a plan cannot be applied once the base has changed its inputs.",
        way_back: Some("`--checkout-strategy=branch`"),
        matters: |it| it.settings.pulls.checkout_strategy == CheckoutStrategy::Merge,
    },
    Difference {
        topic: "Plans after a push",
        here: "A project keeps its plan, for up to an hour, if the push cannot have changed it. A `plan` comment and \
               an empty commit plan everything.",
        way_back: Some("`--keep-unchanged-plans=false`"),
        matters: |it| it.settings.pulls.keep_unchanged_plans && !it.settings.pulls.disable_autoplan,
    },
    Difference {
        topic: "Reads in a plan",
        here: "A plan makes more than ten reads of a cloud at once, for as long as that service does not slow.",
        way_back: Some("`TF_CLI_ARGS_plan=-parallelism=10` in the server's environment"),
        matters: |it| it.settings.runs.provider_broker,
    },
    Difference {
        topic: "What the statuses count",
        here: "The combined statuses and automerge count every project that the change reaches, planned or not, \
               also a workspace that was applied with `-w` and merged. A `skip` comment leaves one for later.",
        way_back: Some("`--status-scope=planned`"),
        matters: |it| it.settings.pulls.status_scope == StatusScope::Reached,
    },
    Difference {
        topic: "A project that was applied and left the change",
        here: "It still counts, and is planned again to undo what is live, unless it is skipped.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "A base branch that moves",
        here: "If the move changes a project's inputs, or the change then reaches another project, the apply \
               status is pending until that is planned and applied. Where scripts or commands hide a project's \
               inputs, every move counts: its apply plans again first, and it cannot pass a merge queue behind \
               another pull request. The webhook should send pushes.",
        way_back: Some("`--checkout-strategy=branch`"),
        matters: |it| it.settings.pulls.checkout_strategy == CheckoutStrategy::Merge,
    },
    Difference {
        topic: "A state that somebody else changes",
        here: "When another pull request or an API call changes it, a plan or an apply made earlier no longer \
               counts, and the project needs a new plan.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "A narrowed plan",
        here: "One made with `-target`, `-exclude`, `-refresh-only` or `-destroy` can be applied, but the apply \
               status waits for a full plan or a `skip`.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "A discarded plan",
        here: "After `unlock`, `import` or `state rm`, the plan status fails until the project is planned again.",
        way_back: None,
        matters: |_| true,
    },
    Difference {
        topic: "Pull requests with one head commit",
        here: "The commit gets the worst of their statuses.",
        way_back: None,
        matters: |_| true,
    },
    Difference {
        topic: "A pre-workflow hook that fails",
        here: "It fails a plan, which would otherwise be made from half-made files. Other commands go on.",
        way_back: Some("`--fail-on-pre-workflow-hook-error=false`"),
        matters: |it| {
            it.settings.pulls.fail_on_pre_workflow_hook_error.is_none() && it.config.has_scripts()
        },
    },
    Difference {
        topic: "Arguments of `apply`",
        here: "It takes only those with which Terraform still applies the whole saved plan.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "A refused apply",
        here: "It gets a comment and fails no status, since nothing ran.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "An apply that fails halfway",
        here: "Its plan is spent, and the next apply needs a new one.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "The global apply lock",
        here: "It also stops `import`, `state` and `force-unlock`.",
        way_back: None,
        matters: |it| it.allows(CommandName::Import) || it.allows(CommandName::State),
    },
    Difference {
        topic: "`--allow-commands=state`",
        here: "It also allows `state list`, `state mv` and `force-unlock`.",
        way_back: None,
        matters: |it| it.allows(CommandName::State),
    },
    Difference {
        topic: "A closed or merged pull request",
        here: "Its closing comment says what was applied and not merged, or merged and not applied. `revert`, `plan` \
               and `apply` then [work there](live.md). A merge that was never planned, or that deletes a project, runs the \
               plan's pre-workflow hooks to find its projects.",
        way_back: None,
        matters: |it| it.allows(CommandName::Apply),
    },
    Difference {
        topic: "A workflow with no `import` or `state_rm` stage",
        here: "Those commands reach the backend by the plan stage's steps up to its `init`, and not by a plain `init`.",
        way_back: None,
        matters: |it| it.allows(CommandName::Import) || it.allows(CommandName::State),
    },
    Difference {
        topic: "Shared modules and files",
        here: "A change to one plans the projects that use it, unless they set `when_modified`. An explicit \
               `--autoplan-modules` covers those too.",
        way_back: Some("`--autoplan-modules=false`"),
        matters: |it| {
            it.settings.pulls.autoplan_modules != Some(false)
                && it.any_project(|project| project.when_modified.is_none())
        },
    },
    Difference {
        topic: "Discovery",
        here: "A directory that others call as a module is no project, unless it has a backend.",
        way_back: Some("list it in `atlantis.yaml`"),
        matters: |it| {
            it.checkout
                .is_none_or(|checkout| checkout.catalog.discovers())
        },
    },
    Difference {
        topic: "Autoplan",
        here: "It also runs when a pull request is reopened or gets another base.",
        way_back: None,
        matters: |it| !it.settings.pulls.disable_autoplan,
    },
    Difference {
        topic: "Dependent projects",
        here: "They are planned again when an apply changes outputs that they read. If that plan differs, it \
               waits for another `apply`.",
        way_back: None,
        matters: |it| {
            it.checkout
                .is_none_or(|checkout| checkout.projects.len() > 1)
        },
    },
    Difference {
        topic: "A version range",
        here: "`--default-tf-version` is taken when it fits, and otherwise the newest release that does.",
        way_back: Some("`--tf-version-policy=newest`"),
        matters: |SetUp {
                      settings: Settings { terraform, .. },
                      ..
                  }| {
            terraform.default_tf_version.is_some()
                && terraform.tf_version_policy == VersionPolicy::Default
        },
    },
    Difference {
        topic: "Version files",
        here: "`.terraform-version` and its kin outrank ranges and the default.",
        way_back: Some("set `terraform_version`"),
        matters: |it| {
            it.checkout
                .is_none_or(|checkout| checkout.has_version_files)
        },
    },
    Difference {
        topic: "Plans of several projects",
        here: "They run at the same time when the workflow has only built-in steps, so \
               `abort_on_execution_order_fail` covers them.",
        way_back: Some("`parallel_plan: false`"),
        matters: |it| {
            it.settings
                .pulls
                .parallel_plan
                .or(it
                    .checkout
                    .and_then(|checkout| checkout.catalog.options.parallel_plan))
                .is_none()
        },
    },
    Difference {
        topic: "`--parallel-pool-size`",
        here: "It bounds all runs of a replica, not those of one command.",
        way_back: None,
        matters: |it| it.settings.pulls.parallel_pool_size.is_some(),
    },
    Difference {
        topic: "A held lock",
        here: "The pull request waits in line and is planned in its turn.",
        way_back: None,
        matters: |it| !it.settings.pulls.disable_repo_locking,
    },
    Difference {
        topic: "What a lock covers",
        here: "Projects with the same backend address share a lock, also across repositories. So do a named and \
               an unnamed project in one directory and workspace, unless their states are known to differ.",
        way_back: None,
        matters: |it| !it.settings.pulls.disable_repo_locking,
    },
    Difference {
        topic: "A busy pull request, a draining server",
        here: "The command is kept and runs later. `/readyz` fails while draining.",
        way_back: None,
        matters: |_| true,
    },
    Difference {
        topic: "`cancel`",
        here: "It also interrupts what is running.",
        way_back: None,
        matters: |it| it.allows(CommandName::Cancel),
    },
    Difference {
        topic: "`approved`",
        here: "Only each reviewer's latest review counts, and only for the changes that it saw; as a plan \
               requirement, for its commit.",
        way_back: Some("`--approval-scope=pull`"),
        matters: |it| {
            it.settings.pulls.approval_scope == ApprovalScope::Plan && it.requires_approval()
        },
    },
    Difference {
        topic: "`silence_pr_comments`",
        here: "It does not hide an interrupted apply, a plan that changed during an apply or, where approval is \
               required, a plan with arguments and those after it.",
        way_back: None,
        matters: |it| {
            it.any_project(|project| {
                project.silence_plan_comments || project.silence_apply_comments
            })
        },
    },
    Difference {
        topic: "What a run starts from",
        here: "A fresh checkout with submodules and what this command's hooks made, and nothing of another \
               project's run. An apply gets what its own plan left.",
        way_back: None,
        matters: |it| it.any_project(|project| project.workflow.is_some()),
    },
    Difference {
        topic: "A checkout's path",
        here: "Projects that may run side by side each have their own, under `runs/` in the data directory.",
        way_back: Some("`parallel_plan: false`, without `parallel_apply`"),
        matters: |it| it.any_project(|project| project.workflow.is_some()),
    },
    Difference {
        topic: "Policies in the repository",
        here: "Conftest reads them from the base branch, and no `conftest.toml`.",
        way_back: None,
        matters: |it| {
            it.config
                .policies
                .sets
                .iter()
                .any(|set| !set.path.starts_with('/'))
        },
    },
    Difference {
        topic: "Terragrunt's mock outputs",
        here: "A plan that has read one is never applied.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "Files that a run can reach",
        here: "Runs are confined by Landlock and have a `HOME` of their own. `--sandbox-allow-read` and \
               `--sandbox-allow-write` open further paths. Without Landlock (Linux 5.19 or later), the server does \
               not start.",
        way_back: Some("`--sandbox=off`"),
        matters: |it| it.settings.runs.sandbox == Sandbox::On,
    },
    Difference {
        topic: "A run's environment",
        here: "It is the server's, without the server's own secrets.",
        way_back: Some("`--run-env-passthrough=NAME,…`"),
        matters: |_| true,
    },
    Difference {
        topic: "`--write-git-creds` with an App",
        here: "Runs get a token that can only read.",
        way_back: Some("`--git-creds-scope=write`"),
        matters: |SetUp {
                      settings: Settings { runs, github, .. },
                      ..
                  }| {
            runs.write_git_creds
                && github.gh_user.is_none()
                && runs.git_creds_scope == GitCredsScope::Read
        },
    },
    Difference {
        topic: "Pages, lock routes and `/api/locks`",
        here: "They need a sign-in or the API token, and the stock password is refused. A run's log opens by its \
               unguessable link.",
        way_back: None,
        matters: |_| true,
    },
    Difference {
        topic: "API calls on a pull request",
        here: "`/api/plan` leaves its plans, locks and their statuses as they are. After `/api/apply` it keeps \
               its locks, as after a comment.",
        way_back: None,
        matters: |it| it.settings.web.api_secret.is_some(),
    },
    Difference {
        topic: "Drift",
        here: "An output that would change for a known cause is drift too. Webhooks are told only when a project starts or stops drifting. \
               A remediation is an ordinary apply, which `approved` or `mergeable` refuses.",
        way_back: None,
        matters: |it| it.settings.web.enable_drift_detection,
    },
    Difference {
        topic: "A plan with no changes",
        here: "It frees its lock, unless the workflow's apply has a script.",
        way_back: None,
        matters: |it| !it.settings.pulls.disable_repo_locking,
    },
    Difference {
        topic: "A flag that is repeated in a comment",
        here: "`-d` and `-p` add up, where Atlantis takes the last. Any other flag with two values is an error.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "Words that a command cannot use",
        here: "Arguments after `--` are an error except for `plan`, `apply`, `import` and `state`. Only a `#` on its own starts a remark.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "A command beside an HTML comment",
        here: "It is run.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "`status`",
        here: "Anybody who can comment may ask for it, whatever `--allow-commands` says.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "An unknown field or parameter in an API call",
        here: "It gets a 400 that names it.",
        way_back: None,
        matters: |it| it.settings.web.api_secret.is_some(),
    },
    Difference {
        topic: "A comment on several projects",
        here: "Equal plans are shown once, the rare before the common, and each hint is given once.",
        way_back: Some("define a template that the comment uses, such as `log`"),
        matters: |_| true,
    },
    Difference {
        topic: "The comment after a push",
        here: "Plans that are as before take one line.",
        way_back: Some("`--hide-prev-plan-comments`, or such a template"),
        matters: |it| {
            !it.settings.pulls.hide_prev_plan_comments && !it.settings.pulls.disable_autoplan
        },
    },
    Difference {
        topic: "Long output",
        here: "It takes at most three comments, with the summary first and a link to the pull request's page.",
        way_back: Some("`--max-comments-per-command=100`"),
        matters: |it| it.settings.comments.max_comments_per_command == 3,
    },
    Difference {
        topic: "A `*` inside a `--repo-allowlist` rule",
        here: "The text before it must match too.",
        way_back: Some("start the rule with `*`"),
        matters: |it| {
            it.settings
                .pulls
                .repo_allowlist
                .rules_with_inner_star()
                .next()
                .is_some()
        },
    },
    Difference {
        topic: "A plan or a hook that hangs",
        here: "It is interrupted after two hours. An apply has no limit.",
        way_back: Some("`--plan-timeout=0`"),
        matters: |it| it.settings.runs.plan_timeout.0.is_some(),
    },
    Difference {
        topic: "A data directory on NFS or SMB",
        here: "It is refused without `--database-url`, since SQLite can be corrupted there.",
        way_back: None,
        matters: |_| false,
    },
    Difference {
        topic: "Redis flags",
        here: "They are refused without `--database-url`, since each replica would have locks of its own.",
        way_back: None,
        matters: |_| false,
    },
];

#[test]
fn the_global_lock_is_named_where_import_or_state_is_allowed() {
    use clap::{Args, Command, FromArgMatches};

    let config = ServerConfig::parse("repos: []", "repos.yaml").unwrap();
    for (commands, is_named) in [("plan,apply", false), ("import", true), ("state", true)] {
        let flags = ["server", "--repo-allowlist=*", "--allow-commands", commands];
        let matches = Settings::augment_args(Command::new("server")).get_matches_from(flags);
        let text = describe(&SetUp {
            settings: &Settings::from_arg_matches(&matches).unwrap(),
            config: &config,
            checkout: None,
        });
        assert_eq!(
            text.contains("The global apply lock"),
            is_named,
            "{commands}"
        );
    }
}
