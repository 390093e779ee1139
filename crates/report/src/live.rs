//! What the ledger has to say: whose changes a plan holds, who reads its outputs, and what a pull request leaves behind.

use jiff::Timestamp;
use landfall_core::ProjectId;
use landfall_model::{LockHolder, Reader, estate::Cause, locks::Holder};

use crate::{
    Reporter,
    hints::aimed,
    language::say,
    markdown::{capped, capped_list, code, names, quote, short_name},
};

const MOST_NAMED: usize = 20;

impl Reporter {
    fn changer(&self, holder: Holder) -> String {
        match holder {
            Holder::Pull(number) => format!("{}{number}", self.pull_sigil.unwrap_or('#')),
            Holder::ApiCall => say!(self, "a run on a branch", "una ejecución sobre una rama"),
            Holder::OtherRepository => say!(
                self,
                "a change in another repository",
                "un cambio de otro repositorio"
            ),
        }
    }

    pub(crate) fn foreign(&self, cause: &Cause<Holder>) -> String {
        let why = match cause.clone().map(|it| self.changer(it)) {
            Cause::Unmerged(by) => say!(
                self,
                "{by} was applied and never merged, and this undoes it",
                "{by} se aplicó y nunca se fusionó, y esto lo deshace"
            ),
            Cause::Ahead(by) => say!(
                self,
                "{by} was applied and is not merged yet, and this undoes whatever it lacks of that",
                "{by} se aplicó y aún no se ha fusionado, y esto deshace lo que le falte de aquello"
            ),
            Cause::OtherBranch(by) => say!(
                self,
                "{by} was applied from another branch, and this undoes whatever it lacks of that",
                "{by} se aplicó desde otra rama, y esto deshace lo que le falte de aquello"
            ),
            Cause::NewOutputs => say!(
                self,
                "outputs that this project reads have changed since its last apply",
                "han cambiado salidas que este proyecto lee desde su última aplicación"
            ),
            Cause::FailedApply(by) => say!(
                self,
                "the last apply, from {by}, did not finish",
                "la última aplicación, de {by}, no terminó"
            ),
            Cause::Unapplied => say!(
                self,
                "the base branch has changes that were never applied, and this applies them",
                "la rama base tiene cambios que nunca se aplicaron, y esto los aplica"
            ),
            Cause::Outside(at) => {
                let at = Timestamp::from_millisecond(at).unwrap_or_default();
                let (day, date) = (at.strftime("%-d %B"), at.strftime("%Y-%m-%d"));
                match self.language.is_spanish {
                    true => format!(
                        "esto deshace un cambio hecho fuera de Terraform, detectado el {date}"
                    ),
                    false => format!("this undoes a change made outside Terraform, found on {day}"),
                }
            }
        };
        say!(
            self,
            ":warning: **Some of these changes may not be yours:** {why}.",
            ":warning: **Puede que algunos de estos cambios no sean tuyos:** {why}."
        )
    }

    pub(crate) fn readers(
        &self,
        outputs: &[String],
        readers: &[Reader],
        unnamed: usize,
        may_be_planned: bool,
    ) -> String {
        let name = |Reader { repo, project }: &Reader| match repo {
            Some(repo) => say!(
                self,
                "{} in {}",
                "{} de {}",
                code(short_name(project)),
                code(repo)
            ),
            None => code(short_name(project)),
        };
        let mut all = Vec::from_iter(
            (!readers.is_empty()).then(|| capped_list(readers.iter().map(name), MOST_NAMED)),
        );
        match unnamed {
            0 => {}
            1 => all.push(say!(
                self,
                "1 project in another repository",
                "1 proyecto de otro repositorio"
            )),
            _ => all.push(say!(
                self,
                "{unnamed} projects in other repositories",
                "{unnamed} proyectos de otros repositorios"
            )),
        }
        let (outputs, all) = (
            capped(outputs.to_vec(), MOST_NAMED),
            all.join(&say!(self, " and ", " y ")),
        );
        let text = say!(
            self,
            ":link: **This changes or removes outputs that others read:** {outputs}, read by {all}.",
            ":link: **Esto cambia o elimina salidas que otros leen:** {outputs}, leídas por {all}."
        );
        if !may_be_planned || readers.iter().all(|it| it.repo.is_some()) {
            return text;
        }
        let plan = self.to_paste("plan --dependents");
        say!(
            self,
            "{text} {plan} plans those of this repository too.",
            "{text} {plan} planifica también los de este repositorio."
        )
    }

    pub(crate) fn state_locked(
        &self,
        project: &ProjectId,
        id: &str,
        holder: LockHolder,
        may_be_freed: bool,
    ) -> String {
        let whose = match holder {
            LockHolder::RunningHere(by) => {
                let by = self.changer(by);
                return say!(
                    self,
                    ":lock: **The state is locked** by this server's own run for {by}, which is still at work. Try again when it has ended.",
                    ":lock: **El estado está bloqueado** por una ejecución de este servidor para {by}, que sigue en marcha. Reinténtalo cuando termine."
                );
            }
            LockHolder::EndedHere(by) => {
                let by = self.changer(by);
                say!(
                    self,
                    " by this server's own run for {by}, which did not finish. No replica sees its Terraform any more. If its machine is cut off from them, make sure that it has stopped there.",
                    " por una ejecución de este servidor para {by}, que no terminó. Ninguna réplica ve ya su Terraform. Si su máquina está aislada de ellas, asegúrate de que se ha detenido allí."
                )
            }
            LockHolder::Unknown => say!(
                self,
                ". Make sure that whoever holds the lock has stopped.",
                ". Asegúrate de que quien tiene el bloqueo ha terminado."
            ),
        };
        let way_out = match may_be_freed {
            true => {
                let command =
                    self.to_paste(&format!("{} {}", aimed("force-unlock", project), quote(id)));
                say!(
                    self,
                    "To free it, comment {command}.",
                    "Para liberarlo, comenta {command}."
                )
            }
            false => {
                let command = code(format!("terraform force-unlock {}", quote(id)));
                say!(
                    self,
                    "To free it, run {command}.",
                    "Para liberarlo, ejecuta {command}."
                )
            }
        };
        say!(
            self,
            ":lock: **The state is locked**{whose} {way_out}",
            ":lock: **El estado está bloqueado**{whose} {way_out}"
        )
    }

    pub(crate) fn undestroyed(&self, projects: &[ProjectId]) -> String {
        let plan = |it| self.destroy_to_paste(std::slice::from_ref(it));
        format!(
            ":warning: **Merged and not applied:** the deletion of {}. Whatever the state holds is still live, and nothing in \
             the base branch manages it. To destroy it, comment {} here, and then {}.",
            names(projects),
            capped_list(projects.iter().map(plan), MOST_NAMED),
            self.to_paste("apply")
        )
    }

    pub(crate) fn left_behind(&self, projects: &[ProjectId], is_merged: bool) -> String {
        let (projects, apply) = (names(projects), self.to_paste("apply"));
        match is_merged {
            true => format!(
                ":warning: **Merged and not applied:** {projects}. The base branch now says more than is live. To finish, \
                 comment {} here, and then {apply}.\n",
                self.to_paste("plan")
            ),
            false => format!(
                ":warning: **Applied and never merged:** {projects}. The next plan there will undo whatever of that is still live. \
                 To take it back now, comment {} here, which plans the base branch, and then {apply}. To keep it, reopen \
                 this pull request.\n",
                self.to_paste("revert")
            ),
        }
    }
}
