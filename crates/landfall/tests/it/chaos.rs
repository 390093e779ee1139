//! Pull requests contend for projects on three replicas, while replicas, the database and GitHub keep failing. The
//! history is then checked against the invariants. `LANDFALL_CHAOS_SEED` picks another course.

use std::{
    collections::{HashMap, HashSet},
    env, fs,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use fastrand::Rng;
use landfall_testbed::{
    Files, Pull, REPO, Server, eventually,
    hub::{Answer, Fault, Hook},
};
use serde_json::json;

use crate::{harness::*, postgres::Postgres};

#[test]
fn a_short_storm() -> Result<()> {
    storm(12, 4)
}

#[test]
#[ignore = "takes several minutes"]
fn a_long_storm() -> Result<()> {
    storm(200, 20)
}

/// The longest that no pull request may move.
const STALL: Duration = Duration::from_secs(150);

fn storm(pulls: usize, projects: usize) -> Result<()> {
    let seed = env::var("LANDFALL_CHAOS_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let (mut random, began) = (Rng::with_seed(seed), Instant::now());
    let postgres = Postgres::new()?;
    let mut world = Scene::on(false)?;
    world.database_url = Some(postgres.url());
    world.commit(
        (0..projects)
            .map(|index| world.main_tf(&format!("p{index}"), "x"))
            .collect::<Vec<_>>(),
    )?;
    // Each plan leaves a token, which its apply writes to the journal before Terraform could refuse a stale plan.
    let start = format!(
        "echo start $REPO_REL_DIR $PULL_NUM $(cat token) $PPID >> {}; sleep 0.5",
        world.scratch("journal").display()
    );
    let steps = json!({"plan": ["init", "plan", {"run": "od -An -N8 -tx8 /dev/urandom > token"}], "apply": [{"run": start}, "apply"]});
    for pins in [true, false, false] {
        let launch = world
            .server()
            .own_disk()
            .flag("lease", "3s")
            .flag("parallel-pool-size", 2);
        launch
            .flag("spread-script-runs", !pins)
            .repos(workflow(steps.clone()))
            .start()?;
    }
    let mut github = random.fork();
    world.hub.fault(move |_| match github.u8(..100) {
        0..3 => Some(Fault::Instead(Answer::error(502, "Bad Gateway"))),
        3..6 => Some(Fault::After(Answer::error(502, "Bad Gateway"))),
        _ => None,
    });

    let calm = AtomicBool::new(false);
    let mut post = Post {
        world: &world,
        random: random.fork(),
        unsent: vec![],
        repeats: 0,
    };
    let (authors, (kills, restarts)) = thread::scope(|scope| {
        let weather = random.fork();
        let havoc = scope.spawn(|| wreak_havoc(&world, &postgres, weather, &calm));
        let authors = work_through(&world, &mut post, random, pulls, projects);
        calm.store(true, Ordering::Relaxed);
        anyhow::Ok((authors?, havoc.join().expect("it returns its errors")?))
    })?;
    while !post.unsent.is_empty() {
        post.deliver();
    }
    world.settle()?;
    let (applies, interrupted) = check_history(&world, &authors)?;
    let errors = world
        .hub
        .state()
        .calls
        .iter()
        .filter(|call| call.answer.status == 502)
        .count();
    eprintln!(
        "seed {seed}: {pulls} pull requests on {projects} projects in {:.0?}: {kills} kills, {restarts} database crashes, \
         {errors} GitHub errors, {} repeated deliveries; {applies} applies started, {interrupted} reported as interrupted",
        began.elapsed(),
        post.repeats
    );
    Ok(())
}

/// Returns how many replicas it killed, and how often the database.
fn wreak_havoc(
    world: &Scene,
    postgres: &Postgres,
    mut random: Rng,
    calm: &AtomicBool,
) -> Result<(usize, usize)> {
    let (mut kills, mut restarts) = (0, 0);
    while !calm.load(Ordering::Relaxed) {
        thread::sleep(Duration::from_millis(random.u64(500..2500)));
        if (kills + restarts) % 5 == 2 {
            postgres.stop()?;
            thread::sleep(Duration::from_millis(random.u64(..2000)));
            postgres.start()?;
            restarts += 1;
            continue;
        }
        let applying = (kills % 3 == 0).then(|| next_to_apply(world)).flatten();
        let server = applying.unwrap_or_else(|| world.servers()[random.usize(..3)].clone());
        server.kill();
        if random.u8(..3) == 0 {
            // Its machine is gone: it comes back late, as a stranger with an empty disk.
            thread::sleep(Duration::from_secs(4));
            fs::rename(&server.disk, world.scratch(&format!("lost-disk-{kills}")))
                .and(fs::create_dir(&server.disk))?;
        }
        server.start()?;
        kills += 1;
    }
    Ok((kills, restarts))
}

/// The replica on which an apply has just begun, if one begins soon. Chance alone seldom hits one.
fn next_to_apply(world: &Scene) -> Option<Arc<Server>> {
    let journal = || fs::read_to_string(world.scratch("journal")).unwrap_or_default();
    let known = journal().len();
    let begun = || {
        let journal = journal();
        let runs_it = |server: &Arc<Server>| {
            server.pid().is_some_and(|pid| {
                journal[known..].contains(&format!(" {}\n", pid.as_raw_nonzero()))
            })
        };
        Ok(world.servers().into_iter().find(runs_it))
    };
    eventually("an apply", Duration::from_secs(8), begun).ok()
}

/// Delivers each webhook to any replica until one acknowledges it, and some again after that.
struct Post<'w> {
    world: &'w Scene,
    random: Rng,
    unsent: Vec<Hook>,
    repeats: usize,
}

impl Post<'_> {
    fn deliver(&mut self) {
        self.random.shuffle(&mut self.unsent);
        self.unsent.retain(|hook| {
            let acknowledged = matches!(
                self.world.servers()[self.random.usize(..3)].deliver(hook),
                Ok((200, _))
            );
            let again = acknowledged && self.random.u8(..5) == 0;
            self.repeats += usize::from(again);
            !acknowledged || again
        });
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Awaits {
    Plan,
    Apply,
    Nothing,
}

/// Somebody who wants a pull request applied and merged, and acts only on what the pull request shows.
struct Author<'w> {
    pull: Pull<'w>,
    dirs: Vec<String>,
    awaits: Awaits,
    /// How many of the bot's comments there were when they last acted.
    read: usize,
    applies_asked: usize,
    merged: bool,
}

fn work_through<'w>(
    world: &'w Scene,
    post: &mut Post,
    mut random: Rng,
    pulls: usize,
    projects: usize,
) -> Result<Vec<Author<'w>>> {
    let (mut authors, mut moved_at) = (Vec::<Author>::new(), Instant::now());
    loop {
        let active = authors
            .iter()
            .filter(|author| author.awaits != Awaits::Nothing)
            .count();
        if authors.len() < pulls && active < (projects + 2).min(14) {
            let dirs: Vec<_> = random
                .choose_multiple(0..projects, 1 + authors.len() % 2)
                .iter()
                .map(|index| format!("p{index}"))
                .collect();
            let pull = world.prepare(REPO, change(&dirs, authors.len() + 1, ""), |_| {})?;
            post.unsent.push(pull.hook("opened"));
            authors.push(Author {
                pull,
                dirs,
                awaits: Awaits::Plan,
                read: 0,
                applies_asked: 0,
                merged: false,
            });
        } else if active == 0 {
            return Ok(authors);
        }
        for author in &mut authors {
            if let Some(hook) = author.act(world, &mut random)? {
                post.unsent.push(hook);
                moved_at = Instant::now();
            }
        }
        post.deliver();
        let stuck = authors
            .iter()
            .filter(|it| it.awaits != Awaits::Nothing)
            .map(|it| (it.pull.number, it.awaits, &it.dirs));
        ensure!(
            moved_at.elapsed() < STALL,
            "an event was lost, or a lock: {:?} are stuck",
            stuck.collect::<Vec<_>>()
        );
        thread::sleep(Duration::from_millis(100));
    }
}

fn change(dirs: &[String], number: usize, remark: &str) -> Files {
    dirs.iter().fold(Files::default(), |files, dir| {
        files.with(
            format!("{dir}/r{number}.tf"),
            resource(&format!("r{number}")) + remark,
        )
    })
}

fn answers_apply(comment: &str) -> bool {
    (comment.starts_with("Ran Apply") || comment.starts_with("**Apply"))
        && !comment.contains("but it went on")
}

impl Author<'_> {
    fn act(&mut self, world: &Scene, random: &mut Rng) -> Result<Option<Hook>> {
        if self.awaits == Awaits::Nothing {
            return Ok(None);
        }
        let (replies, number) = (self.pull.replies(), self.pull.number);
        let mut fresh = replies[self.read..].iter().map(|reply| reply.body.as_str());
        let hook = match self.awaits {
            Awaits::Plan
                if !fresh
                    .any(|reply| reply.starts_with("Ran Plan") || reply.starts_with("**Plan")) =>
            {
                return Ok(None);
            }
            Awaits::Plan => match (self.pull.status("plan").as_str(), random.u8(..10)) {
                ("success", 0) if self.applies_asked == 0 => self.finish(world, false)?,
                ("success", 1 | 2) => self
                    .pull
                    .commit(change(
                        &self.dirs,
                        number,
                        &format!("# {}\n", random.u32(..)),
                    ))?
                    .hook("synchronize"),
                ("success", _) => {
                    (self.awaits, self.applies_asked) = (Awaits::Apply, self.applies_asked + 1);
                    self.pull.write("author", "atlantis apply")
                }
                ("failure", _) => self.pull.write("author", "atlantis plan"),
                _ => return Ok(None),
            },
            _ => match fresh.find(|reply| answers_apply(reply)) {
                None => return Ok(None),
                Some(answer) if answer.matches("Apply complete!").count() == self.dirs.len() => {
                    self.finish(world, true)?
                }
                Some(_) => {
                    self.awaits = Awaits::Plan;
                    self.pull.write("author", "atlantis plan")
                }
            },
        };
        self.read = replies.len();
        Ok(Some(hook))
    }

    fn finish(&mut self, world: &Scene, merge: bool) -> Result<Hook> {
        let mut journal = fs::File::options()
            .create(true)
            .append(true)
            .open(world.scratch("journal"))?;
        journal.write_all(format!("release - {} - -\n", self.pull.number).as_bytes())?;
        (self.awaits, self.merged) = (Awaits::Nothing, merge);
        if merge {
            world.hub.state().repo(REPO).merge(self.pull.number)?;
        }
        self.pull.with(|pull| pull.closed = true);
        Ok(self.pull.hook("closed"))
    }
}

/// Returns how many applies were started, and how many were reported as interrupted.
fn check_history(world: &Scene, authors: &[Author]) -> Result<(usize, usize)> {
    let journal = fs::read_to_string(world.scratch("journal"))?;
    let (mut tokens, mut holders) = (HashSet::new(), HashMap::new());
    for line in journal.lines() {
        let [event, dir, number, token, _] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("odd line: {line}")
        };
        if event == "release" {
            holders.retain(|_, holder| *holder != number);
            continue;
        }
        ensure!(tokens.insert(token), "an apply was started twice: {line}");
        let holder = *holders.entry(dir).or_insert(number);
        ensure!(
            holder == number,
            "two holders: #{number} applied {dir} while #{holder} had it"
        );
    }
    let (mut comments, mut interrupted) = (HashSet::new(), 0);
    for Author {
        pull,
        dirs,
        applies_asked,
        merged,
        ..
    } in authors
    {
        let (replies, number) = (pull.replies(), pull.number);
        let answers = replies
            .iter()
            .filter(|reply| answers_apply(&reply.body))
            .count();
        ensure!(
            answers == *applies_asked,
            "#{number} asked for {applies_asked} applies and got {answers} answers"
        );
        interrupted += replies
            .iter()
            .map(|reply| reply.body.matches("apply was interrupted").count())
            .sum::<usize>();
        ensure!(
            replies.into_iter().all(|reply| comments.insert(reply.body)),
            "#{number} got a comment twice"
        );
        for dir in dirs {
            ensure!(
                world.resources(dir).contains(&format!("r{number}")) == *merged,
                "the state of {dir} is wrong about #{number}"
            );
        }
    }
    let statuses = world.hub.state().repo(REPO).statuses.clone();
    let latest: HashMap<_, _> = statuses
        .iter()
        .map(|status| ((&status.commit, &status.context), status))
        .collect();
    let pending: Vec<_> = latest
        .values()
        .filter(|status| status.state == "pending")
        .collect();
    ensure!(pending.is_empty(), "statuses are left pending: {pending:?}");
    ensure!(
        world.locks()?.is_empty(),
        "locks are left: {:?}",
        world.locks()?
    );
    Ok((tokens.len(), interrupted))
}
