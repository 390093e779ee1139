//! The ledger of one state, and what the estate makes of it.

use landfall_core::{
    ApplyMode, Locking, PolicyMode, Project, ProjectId, PullId, PullRequest, PullState, RepoId,
    Revision, Scope, ScopeId, Sha,
    outcome::{Inventory, PlanSummary},
};
use landfall_model::{
    Presence, ProjectSnapshot, RunId,
    estate::{BranchProject, Cause, Live},
    ledger::{Change, End, Entry, Origin, Posting},
};

fn repo() -> RepoId {
    "github.com/acme/infra".parse().unwrap()
}

fn sha() -> Sha {
    "a".repeat(40).parse().unwrap()
}

fn pull_id(number: i64) -> PullId {
    PullId {
        repo: repo(),
        number,
    }
}

fn scope(number: i64) -> ScopeId {
    pull_id(number).into()
}

fn pull(number: i64, state: PullState) -> Scope {
    Scope::Pull(PullRequest {
        id: pull_id(number),
        head_repo: None,
        url: String::new(),
        author: String::new(),
        body: String::new(),
        state,
        draft: false,
        labels: vec![],
        head: sha(),
        head_branch: "change".into(),
        base_branch: "main".into(),
    })
}

fn project(fingerprint: &str) -> ProjectSnapshot {
    ProjectSnapshot {
        project: Project {
            id: ProjectId {
                dir: "network".parse().unwrap(),
                workspace: Default::default(),
                name: None,
            },
            autoplan: true,
            workflow: None,
            terraform_version: None,
            distribution: None,
            when_modified: None,
            plan_requirements: vec![],
            apply_requirements: vec![],
            import_requirements: vec![],
            state_requirements: vec![],
            guard: Default::default(),
            execution_order_group: 0,
            depends_on: vec![],
            locking: Locking::OnPlan,
            policy_check: PolicyMode::Off,
            apply_mode: ApplyMode::BeforeMerge,
            delete_source_branch_on_merge: false,
            silence_plan_comments: false,
            silence_apply_comments: false,
        },
        head: sha(),
        base_branch: "main".into(),
        revision: Revision {
            head: sha(),
            base: sha(),
            commit: sha(),
        },
        presence: Presence::Head,
        reasons: vec![],
        extra_args: vec![],
        version: Default::default(),
        inputs: Default::default(),
        is_unlisted: false,
        inputs_are_complete: true,
        fingerprint: fingerprint.into(),
        committed: None,
        reads: vec![],
        findings: vec![],
        has_backend: true,
        state: None,
        likely_state: None,
        reported: None,
        former_ids: vec![],
        terragrunt: None,
        edits: Default::default(),
    }
}

/// The default branch, which had `old` when it was first read.
fn branch(fingerprint: &str) -> BranchProject {
    BranchProject {
        state: project(fingerprint).state_ref(&repo()),
        likely: None,
        branch: "main".into(),
        fingerprint: Some(fingerprint.into()),
        first_fingerprint: Some("old".into()),
        has_local_state: false,
        former_ids: vec![],
        choice: Err(String::new()),
        providers: Default::default(),
        modules: vec![],
        reads: vec![],
    }
}

/// Each pull request has one run, with its own number.
struct Book {
    entry: Entry,
    now: i64,
    /// Of the next apply, unless that is planned just before.
    planned_at: Option<i64>,
}

impl Book {
    fn new() -> Self {
        Self {
            entry: Entry::new(branch("old").state),
            now: 0,
            planned_at: None,
        }
    }

    fn applied(pull: i64, fingerprint: &str) -> Self {
        let mut book = Self::new();
        book.begin(pull, false);
        book.end(pull, fingerprint, End::Whole);
        book
    }

    fn tick(&mut self) -> i64 {
        self.now += 1;
        self.now
    }

    fn post(&mut self, pull: i64, fingerprint: &str, posting: Posting) -> Option<Inventory> {
        let now = self.tick();
        self.entry
            .post(&scope(pull), &project(fingerprint), posting, now)
    }

    fn begin(&mut self, pull: i64, may_change_outputs: bool) {
        let posting = Posting::Began {
            run: RunId::from_u128(pull as u128),
            may_change_outputs,
        };
        self.post(pull, "", posting);
    }

    fn end(&mut self, pull: i64, fingerprint: &str, end: End) {
        self.end_with(pull, fingerprint, end, None);
    }

    fn end_with(&mut self, pull: i64, fingerprint: &str, end: End, inventory: Option<Inventory>) {
        let run = RunId::from_u128(pull as u128);
        let change = Change {
            scope: scope(pull),
            origin: Origin::OpenPull,
            branch: Some("main".into()),
            commit: sha(),
            by: "ann".into(),
            began_at: self.now + 1,
            at: self.now + 1,
            run: Some(run),
            end,
        };
        let posting = Posting::Ended {
            run,
            change: Some(Box::new(change)),
            planned_at: self.planned_at.take().unwrap_or(self.now),
            used: None,
            inventory,
            has_emptied: false,
        };
        self.post(pull, fingerprint, posting);
    }

    /// A drift check of the default branch.
    fn check(&mut self, fingerprint: &str, has_changes: bool, changed_outside: bool) {
        let plan = PlanSummary {
            has_changes,
            changed_outside,
            ..PlanSummary::default()
        };
        let causes = branch(fingerprint).causes(Some(&self.entry));
        let is_explained = causes.iter().any(|it| !matches!(it, Cause::Outside(_)));
        let now = self.tick();
        self.entry
            .checked(&project(fingerprint), &plan, has_changes, is_explained, now);
    }

    fn live(&self, fingerprint: &str) -> Live {
        branch(fingerprint).live(Some(&self.entry))
    }
}

fn with_output(digest: &str) -> Option<Inventory> {
    Some(Inventory {
        resources: vec![],
        outputs: [("id".to_owned(), digest.to_owned())].into(),
    })
}

#[test]
fn drift_outlasts_the_apply_of_a_plan_that_has_not_seen_it() {
    let mut book = Book::applied(1, "old");
    book.planned_at = Some(book.tick());
    book.check("old", true, true);
    for (pull, expected) in [(2, Live::Drifted), (3, Live::InSync)] {
        book.begin(pull, false);
        book.end(pull, "new", End::Whole);
        assert_eq!(book.live("new"), expected);
    }

    book.check("new", true, true);
    let unrefreshed = ProjectSnapshot {
        extra_args: vec!["-refresh=false".into()],
        ..project("new")
    };
    let since = book.tick();
    (book.entry).post(&scope(4), &unrefreshed, Posting::Agrees { since }, since);
    assert_eq!(book.live("new"), Live::Drifted);
}

#[test]
fn the_variables_that_a_workflow_sets_are_in_the_fingerprint_and_its_other_steps_are_not() {
    let with_env = |name: &str, value: &str| {
        let mut project = project("").project;
        let step = landfall_core::workflow::Step::SetEnv {
            name: name.into(),
            value: value.into(),
        };
        project
            .workflow
            .get_or_insert_default()
            .plan
            .insert(0, step);
        landfall_model::committed_fingerprint(&project, "files".into())
    };
    assert_ne!(with_env("TF_VAR_size", "1"), with_env("TF_VAR_size", "2"));
    assert_eq!(with_env("TF_LOG", "debug"), "files");
}

#[test]
fn what_was_never_applied_is_unknown_until_the_branch_changes() {
    assert_eq!(branch("old").live(None), Live::Unknown);
    assert_eq!(branch("new").live(None), Live::Unapplied);
}

#[test]
fn an_apply_follows_its_pull_request() {
    let mut book = Book::applied(1, "new");
    assert_eq!(book.live("old"), Live::Ahead);
    book.entry.follow(&pull(1, PullState::Closed));
    assert_eq!(book.live("old"), Live::Unmerged);
    book.entry.follow(&pull(1, PullState::Open));
    assert_eq!(book.live("old"), Live::Ahead);
    let merged = PullState::Merged {
        commit: sha(),
        by: None,
    };
    book.entry.follow(&pull(1, merged));
    assert_eq!(book.live("new"), Live::InSync);
    assert_eq!(book.live("newer"), Live::Unapplied);
}

#[test]
fn what_has_reached_the_branch_another_way_is_nobodys_leftover() {
    let mut book = Book::applied(1, "new");
    book.entry.follow(&pull(1, PullState::Closed));
    assert_eq!(book.live("new"), Live::InSync);
    book.entry.has_landed = true;
    assert_eq!(book.live("newer"), Live::Unapplied);
}

#[test]
fn a_narrowed_apply_is_not_in_sync() {
    let mut book = Book::applied(1, "old");
    book.begin(2, false);
    book.end(2, "old", End::Part);
    assert_eq!(book.live("old"), Live::Ahead);
}

#[test]
fn a_failure_stands_until_a_plan_finds_nothing_to_do() {
    let mut book = Book::new();
    book.begin(1, false);
    book.end(1, "new", End::Failed);
    book.check("old", true, false);
    assert_eq!(book.live("old"), Live::Failed);
    book.check("old", false, false);
    assert_eq!(book.live("old"), Live::InSync);
}

#[test]
fn a_failure_hides_no_drift() {
    let mut book = Book::new();
    book.begin(1, false);
    book.end(1, "new", End::Failed);
    book.check("old", true, true);
    assert_eq!(
        branch("old").causes(Some(&book.entry)),
        [Cause::FailedApply(scope(1)), Cause::Outside(book.now)]
    );
}

#[test]
fn drift_dates_from_its_first_check_and_ends_with_an_apply() {
    let mut book = Book::applied(1, "old");
    book.check("old", true, false);
    let found_at = book.now;
    book.check("old", true, false);
    assert_eq!(book.live("old"), Live::Drifted);
    assert_eq!(book.entry.drifted_at, Some(found_at));
    book.begin(2, false);
    book.end(2, "old", End::Whole);
    assert_eq!(book.live("old"), Live::InSync);
}

#[test]
fn what_the_ledger_explains_is_no_drift() {
    let mut book = Book::applied(1, "new");
    book.check("old", true, false);
    assert_eq!(book.live("old"), Live::Ahead);
    book.check("old", true, true);
    assert_eq!(book.live("old"), Live::Drifted);
}

#[test]
fn what_cannot_be_read_or_checked_is_unknown() {
    let mut book = Book::applied(1, "old");
    let unread = BranchProject {
        fingerprint: None,
        ..branch("old")
    };
    assert_eq!(unread.live(Some(&book.entry)), Live::Unknown);
    book.entry.has_failed_check = true;
    assert_eq!(book.live("old"), Live::Unknown);
    book.check("old", false, false);
    assert_eq!(book.live("old"), Live::InSync);
}

#[test]
fn a_plan_from_before_a_change_says_nothing() {
    let mut book = Book::new();
    let since = book.tick();
    book.begin(1, false);
    book.post(2, "old", Posting::Agrees { since });
    assert_eq!(book.live("old"), Live::Unknown);
    book.end(1, "new", End::Whole);
    book.post(2, "old", Posting::Agrees { since });
    assert_eq!(book.live("old"), Live::Ahead);
    let inventory = with_output("a").unwrap();
    assert!(
        book.post(2, "old", Posting::Listed { inventory, since })
            .is_none()
    );

    let since = book.tick();
    book.post(2, "old", Posting::Agrees { since });
    assert_eq!(book.live("old"), Live::InSync);
}

#[test]
fn a_late_success_takes_the_place_of_its_interruption() {
    let mut book = Book::new();
    book.begin(1, false);
    let began_at = book.now;
    book.end(1, "new", End::Failed);
    book.end(1, "new", End::Whole);
    assert_eq!(book.live("new"), Live::InSync);
    assert_eq!(book.entry.last.unwrap().began_at, began_at);
}

#[test]
fn a_late_success_after_another_change_vouches_for_neither() {
    let mut book = Book::new();
    book.begin(1, false);
    book.end(1, "one", End::Failed);
    book.begin(2, false);
    book.end(2, "two", End::Whole);
    book.end(1, "one", End::Whole);
    assert_eq!(book.entry.fingerprint, None);
}

#[test]
fn two_changes_at_once_vouch_for_neither() {
    for order in [[1, 2], [2, 1]] {
        let mut book = Book::new();
        book.begin(1, false);
        book.begin(2, false);
        for pull in order {
            book.end(pull, "new", End::Whole);
        }
        assert_eq!(book.entry.fingerprint, None, "{order:?}");
    }
}

#[test]
fn outputs_are_newer_than_any_plan_until_their_apply_has_ended() {
    let mut book = Book::new();
    book.begin(1, true);
    let during = book.tick();
    assert!(book.entry.has_newer_outputs(&scope(2), during));
    book.end(1, "new", End::Whole);
    assert!(book.entry.has_newer_outputs(&scope(2), during));
    let after = book.tick();
    assert!(!book.entry.has_newer_outputs(&scope(2), after));
}

#[test]
fn only_the_outputs_that_others_change_count() {
    let mut book = Book::new();
    let before = book.tick();
    book.begin(1, true);
    book.end(1, "one", End::Whole);
    assert!(!book.entry.has_newer_outputs(&scope(1), before));
    let between = book.tick();
    book.begin(2, true);
    book.end(2, "two", End::Whole);
    assert!(book.entry.has_newer_outputs(&scope(2), before));
    assert!(!book.entry.has_newer_outputs(&scope(2), between));
}

#[test]
fn the_state_tells_of_outputs_that_no_plan_had_shown() {
    let mut book = Book::new();
    book.begin(1, false);
    book.end_with(1, "new", End::Whole, with_output("a"));
    let since = book.tick();
    book.begin(2, false);
    book.end_with(2, "new", End::Whole, with_output("a"));
    assert!(!book.entry.has_newer_outputs(&scope(9), since));
    book.begin(3, false);
    book.end_with(3, "new", End::Whole, with_output("b"));
    assert!(book.entry.has_newer_outputs(&scope(9), since));
}

#[test]
fn a_late_outcome_may_have_changed_outputs_since_its_interruption() {
    let mut book = Book::new();
    book.begin(1, true);
    book.end(1, "new", End::Failed);
    let since = book.tick();
    book.end(1, "new", End::Whole);
    assert!(book.entry.has_newer_outputs(&scope(2), since));
}
