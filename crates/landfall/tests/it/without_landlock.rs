//! A machine on which runs cannot be confined.

use std::env::consts::ARCH;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::{check::landfall, harness::*};

/// For the test's own thread and the programs that it starts, as a container's seccomp profile would.
fn hide_landlock() -> Result<()> {
    let filter: BpfProgram = SeccompFilter::new(
        [(libc::SYS_landlock_create_ruleset, vec![])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        ARCH.try_into()?,
    )?
    .try_into()?;
    Ok(seccompiler::apply_filter(&filter)?)
}

#[test]
fn the_server_starts_only_when_told_to_confine_nothing() -> Result<()> {
    let world = Scene::new()?;
    hide_landlock()?;
    let reason = ["needs Landlock", "give --sandbox=off"];
    assert_says(&world.server().refusal()?, reason);
    assert!(!world.data_dir().exists());
    let (code, text) = landfall(&world, "check --offline")?;
    assert_eq!(code, Some(1), "{text}");
    assert_says(&text, reason);

    let (code, text) = landfall(&world, "check --offline --sandbox=off")?;
    assert_eq!(code, Some(0), "{text}");
    let server = world.server().flag("sandbox", "off").start()?;
    assert_says(&server.log(), ["runs are not confined"]);
    Ok(())
}
