//! The commands that a comment offers, under Atlantis's emoji and phrases.

use landfall_core::{ProjectId, comment::CommandName};
use landfall_model::{Conclusion, Note};

use crate::{
    Entry, Report, Reporter,
    language::say,
    markdown::{fenced, quote, selector},
};

impl Reporter {
    pub(crate) fn hint(&self, emoji: &str, purpose: &str, command: &str) -> String {
        let block = fenced("shell", &format!("{} {command}", self.executable_name));
        say!(
            self,
            "* {emoji} {purpose}, comment:\n{}",
            "* {emoji} {purpose}, comenta:\n{}",
            block
                .lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>()
        )
    }

    pub(crate) fn apply_hint(&self, entry: &Entry) -> String {
        if !self.apply_allowed || entry.notes.contains(&Note::AppliesAfterMerge) {
            return String::new();
        }
        let purpose = say!(self, "To **apply** this plan", "Para **aplicar** este plan");
        self.hint(":arrow_forward:", &purpose, &aimed("apply", &entry.project))
    }

    pub(crate) fn delete_hint(&self, entry: &Entry) -> String {
        let link = |url| {
            say!(
                self,
                "* :put_litter_in_its_place: To **delete** this plan and its lock, go [here]({url})\n",
                "* :put_litter_in_its_place: Para **eliminar** este plan y su bloqueo, entra [aquí]({url})\n"
            )
        };
        entry.lock_url.as_ref().map(link).unwrap_or_default()
    }

    pub(crate) fn replan(&self, entry: &Entry) -> String {
        let arguments: String = entry
            .extra_args
            .iter()
            .map(|argument| format!(" {}", quote(argument)))
            .collect();
        format!(
            "{}{}{arguments}",
            aimed("plan", &entry.project),
            if arguments.is_empty() { "" } else { " --" }
        )
    }

    fn can_apply(&self, entry: &Entry) -> bool {
        self.apply_allowed
            && matches!(entry.conclusion, Conclusion::Planned { .. })
            && !entry.notes.contains(&Note::AppliesAfterMerge)
    }

    fn apply_all_hint(&self) -> String {
        let pull = self.language.pull_request();
        let purpose = say!(
            self,
            "To **apply** all unapplied plans of this {pull}",
            "Para **aplicar** lo que queda de esta {pull}"
        );
        self.hint(":fast_forward:", &purpose, "apply")
    }

    /// After parts that each have their own hints.
    pub(crate) fn closing_hints(&self, report: &Report) -> String {
        if self.disable_apply_all || !report.entries.iter().any(|it| self.can_apply(it)) {
            return String::new();
        }
        let delete = say!(
            self,
            "To **delete** all its plans and locks",
            "Para **eliminar** todos sus planes y bloqueos"
        );
        let rule = if report.entries.len() == 1 {
            "\n---"
        } else {
            ""
        };
        format!(
            "{rule}\n{}{}",
            self.apply_all_hint(),
            self.hint(":put_litter_in_its_place:", &delete, "unlock")
        )
    }

    /// After parts that have none. The first of `shown` that a command fits is its example.
    pub(crate) fn shared_hints(&self, report: &Report, shown: &[&Entry]) -> String {
        let mut text = String::new();
        let mut applicable = shown
            .iter()
            .filter(|it| self.can_apply(it) && !it.is_unchanged());
        if self.disable_apply_all {
            // Each has to be asked for by itself.
            text.extend(applicable.map(|it| self.apply_one_hint(it)));
        } else if report.entries.iter().any(|it| self.can_apply(it)) {
            text.extend(applicable.next().map(|it| self.apply_one_hint(it)));
            text += &self.apply_all_hint();
            text += &say!(
                self,
                "* :put_litter_in_its_place: To **delete** all plans and locks, comment {}.\n",
                "* :put_litter_in_its_place: Para **eliminar** todos los planes y bloqueos, comenta {}.\n",
                self.to_paste("unlock")
            );
        }
        let failed = shown.iter().find(|it| it.conclusion.falls_short());
        match (report.command, failed.or(shown.first())) {
            (CommandName::Plan | CommandName::Import | CommandName::State, Some(entry)) => {
                text += &say!(
                    self,
                    "* :repeat: To **plan** one project again, name it: {}.\n",
                    "* :repeat: Para **planificar** otra vez un proyecto, nómbralo: {}.\n",
                    self.to_paste(&self.replan(entry))
                )
            }
            (CommandName::PolicyCheck | CommandName::ApprovePolicies, _) if failed.is_some() => {
                let purpose = say!(
                    self,
                    "To **approve** all projects",
                    "Para **aprobar** todos"
                );
                text += &self.hint(":heavy_check_mark:", &purpose, "approve_policies")
            }
            _ => {}
        }
        if text.is_empty() {
            text
        } else {
            format!("\n{text}")
        }
    }

    fn apply_one_hint(&self, entry: &Entry) -> String {
        let purpose = say!(
            self,
            "To **apply** one plan",
            "Para **aplicar** un solo plan"
        );
        self.hint(":arrow_forward:", &purpose, &aimed("apply", &entry.project))
    }
}

pub(crate) fn aimed(command: &str, project: &ProjectId) -> String {
    format!("{command} {}", selector(project))
}
