use landfall_core::Secret;

use landfall_core::outcome::Action;

use super::*;
use crate::plan::Plans;

#[test]
fn a_secret_is_masked_wherever_the_stream_is_cut() {
    const SECRET: &str = "hunter2-hunter2";
    let mut random = fastrand::Rng::with_seed(1);
    let mask = Mask::new(&[Secret::new(SECRET)]);
    for round in 0..40 {
        // The first rounds are one line, too long to wait for its end.
        let (count, pieces) = if round < 3 {
            (100_000, &[SECRET, "hunt", " "][..])
        } else {
            (200, &[SECRET, "é", "\n"][..])
        };
        let text: String = (0..count).map(|_| pieces[random.usize(..3)]).collect();
        let mut lines = Lines::default();
        let mut heard = String::new();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let (chunk, after) = rest.split_at(random.usize(1..=rest.len().min(count / 10)));
            heard += &lines.push(chunk, &mask);
            rest = after;
        }
        assert!(
            heard + &lines.finish(&mask) == text.replace(SECRET, "<redacted>"),
            "round {round}"
        );
    }
}

#[test]
fn a_key_is_masked_by_the_line_and_a_token_in_base64() {
    let mask = Mask::new(&[
        Secret::new("-----BEGIN-----\r\nAAAABBBBCCCC\r\n"),
        Secret::new("a-long-token"),
        Secret::new("tiny"),
    ]);
    assert_eq!(
        mask.apply("  AAAABBBBCCCC YS1sb25nLXRva2VuCg== tiny"),
        "  <redacted> <redacted>Cg== tiny"
    );
}

#[test]
fn a_capture_accounts_for_every_line() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20 {
        let mut whole = Capture::default();
        let mut total = 0;
        for _ in 0..3 {
            let mut part = Capture::default();
            for _ in 0..random.usize(1..300) {
                total += 1;
                part.push(&format!("{total} {}", "x".repeat(random.usize(..3000))));
            }
            whole.append(&part, str::to_owned);
        }
        let text = whole.to_string();
        let mut next = 1;
        for line in text.lines().filter(|line| !line.is_empty()) {
            let number = |text: &str| text.split(' ').next().unwrap().parse::<usize>().unwrap();
            match line.strip_prefix("[… ") {
                Some(gap) => next += number(gap),
                None => assert_eq!(number(line), std::mem::replace(&mut next, number(line) + 1)),
            }
        }
        assert!(next == total + 1 && text.len() < 201_000);
    }
}

#[test]
fn plans_are_read_behind_terragrunts_prefix_and_added_up() {
    let mut transcript = Transcript::default();
    for line in [
        "12:00:00.000 STDOUT [net] tofu: Plan: 1 to import, 2 to add, 0 to change, 1 to destroy, 3 to forget.",
        "12:00:00.000 STDOUT [net] tofu:   # a.b[\"c d\"] is tainted, so must be replaced",
        "No changes. Your infrastructure matches the configuration.",
        "Plan: 1 to add, 0 to change, 0 to destroy.",
        "Plan: a holiday.",
    ] {
        transcript.push(line);
    }
    let summary = transcript.plan.summary().unwrap();
    let counts = summary.counts.unwrap();
    assert_eq!(
        (
            summary.has_changes,
            counts.import,
            counts.add,
            counts.destroy,
            counts.forget
        ),
        (true, 1, 3, 1, 3)
    );
    assert_eq!(
        Vec::from_iter(summary.addresses(Action::Replace)),
        ["a.b[\"c d\"]"]
    );
}

#[test]
fn a_plan_with_the_saved_ones_counts_still_names_what_it_destroys() {
    let mut plans = Plans::default();
    for name in ["a.saved", "a.other"] {
        let mut reader = PlanReader::default();
        reader.push("Terraform will perform the following actions:");
        reader.push(&format!("  # {name} will be destroyed"));
        reader.push("Plan: 0 to add, 0 to change, 1 to destroy.");
        plans.add(reader.summary().unwrap(), reader.digest());
        plans.is_saved_plan = true;
    }
    let total = plans.total.unwrap();
    assert_eq!(
        Vec::from_iter(total.addresses(Action::Destroy)),
        ["a.other", "a.saved"]
    );
    assert_eq!(total.counts.unwrap().destroy, 2);
}

fn transcript_of(lines: &[&str]) -> Transcript {
    let mut transcript = Transcript::default();
    lines.iter().for_each(|line| transcript.push(line));
    transcript
}

#[test]
fn progress_is_read_behind_terragrunts_prefix() {
    let transcript = transcript_of(&[
        "12:00:00.000 STDOUT [net] tofu: a.shared: Modifying... [id=1]",
        "12:00:00.000 STDOUT [app] tofu: a.shared: Modifying... [id=2]",
        "12:00:00.000 STDOUT [app] tofu: a.shared: Modifications complete after 0s [id=2]",
        r#"12:00:00.000 STDOUT [app] tofu: module.m["a.\" b"].a.b: Importing... [id=3]"#,
        r#"12:00:00.000 STDOUT [app] tofu: module.m["a.\" b"].a.b: Import complete [id=3]"#,
        "12:00:00.000 STDOUT [app] tofu: module.m.data.a.b: Destroying... [id=4]",
    ]);
    let progress = transcript.progress.finish(str::to_owned);
    assert_eq!(progress.done, [r#"module.m["a.\" b"].a.b"#]);
    assert_eq!(progress.unfinished, ["a.shared"]);
}

#[test]
fn a_very_large_apply_still_names_what_is_unfinished() {
    let mut reader = ProgressReader::default();
    for index in 0..25_000 {
        reader.push(&format!("a.b[{index}]: Creating..."));
        reader.push(&format!("a.b[{index}]: Creation complete after 0s"));
    }
    reader.push("a.last: Creating...");
    let progress = reader.finish(str::to_owned);
    assert_eq!(progress.done.len(), 10_000);
    assert_eq!(progress.unfinished, ["a.last"]);
}
