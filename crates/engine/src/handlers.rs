//! One handler for each kind of task. Each gathers facts, asks the model, and commits.

pub mod branch;
pub mod event;
mod gate;
mod gone;
mod guard;
pub mod hooks;
pub mod intake;
mod keep;
pub mod merge_group;
mod module_files;
mod old_commit;
pub mod prepare;
pub mod requirements;
mod resurvey;
pub mod run;
mod select;
mod standing;
mod survey;
