//! A server moves from SQLite to Postgres.

use crate::{harness::*, pages::Visitor};

#[test]
fn a_plan_from_sqlite_is_applied_by_a_replica_with_another_disk() -> Result<()> {
    let world = Scene::on(true)?;
    let alone = world.server().without("database-url");
    let alone = alone.without("ATLANTIS_ENCRYPTION_KEY").start()?;
    let pull = world.open([world.main_tf("a", "one"), world.main_tf("b", "one")])?;
    pull.news()?;
    pull.say("atlantis apply -d a")?;
    let locks = world.locks()?;
    assert_eq!(locks.len(), 2);

    assert_says(&world.server().refusal()?, ["another server is using"]);
    alone.terminate()?;
    alone.exit()?;
    // A replica that is up first does not make the database count as used.
    world.server().own_disk().start()?;
    let mover = world.server().start()?;
    assert_says(&mover.log(), ["has moved to Postgres"]);
    mover.terminate()?;
    mover.exit()?;

    let forgetful = world.server().without("database-url");
    assert_says(&forgetful.refusal()?, ["has moved to Postgres"]);
    assert_eq!(world.locks()?, locks);
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    assert_eq!(world.applied("b").as_deref(), Some("one"));
    assert_eq!(pull.status("apply"), "success");
    let audit = Visitor::admin(&world)?.json("audit?action=apply")?;
    let entries = audit["entries"]["items"].as_array().into_iter().flatten();
    let dirs = Vec::from_iter(entries.map(|it| &it["project"]["dir"]));
    assert_eq!(dirs, ["b", "a"]);
    Ok(())
}
