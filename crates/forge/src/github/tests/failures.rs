use landfall_testbed::hub::{Answer, Fault};
use reqwest::ClientBuilder;
use serde_json::json;

use super::Fixture;
use crate::{Forge, ForgeError, GitHub};

#[tokio::test]
async fn each_failure_says_whether_to_try_again() {
    let hub = Fixture::new();
    let github = hub.client();
    let in_ten_minutes = jiff::Timestamp::now().as_second() + 600;
    let quota = |left: u32| {
        Answer::error(403, "no")
            .header("x-ratelimit-remaining", left)
            .header("x-ratelimit-reset", in_ten_minutes)
    };
    let too_quick = json!({"message": "Validation Failed", "errors": [{"message": "was submitted too quickly"}]});
    for (answer, expected) in [
        (
            Answer::error(403, "no").header("retry-after", 120),
            "wait 2 min",
        ),
        (
            Answer::error(429, "no").header("retry-after", u64::MAX),
            "wait 60 min",
        ),
        (
            Answer::error(403, "You have exceeded a secondary rate limit"),
            "wait 1 min",
        ),
        (Answer::new(422, too_quick), "wait 1 min"),
        (quota(0), "wait 10 min"),
        (quota(9), "refused"),
        (Answer::error(422, "Validation Failed"), "refused"),
        (Answer::not_found(), "not found"),
        (Answer::new(502, json!("<html>")), "unavailable"),
    ] {
        let before = hub.calls_to("/comments");
        hub.fail_once("POST", "/comments", Fault::Instead(answer.clone()));
        let verdict = match github.comment(&hub.pull, "hello").await.unwrap_err() {
            ForgeError::RateLimited { wait, .. } => {
                format!("wait {} min", (wait.as_secs() + 30) / 60)
            }
            ForgeError::Refused(_) => "refused".into(),
            ForgeError::NotFound(_) => "not found".into(),
            ForgeError::Unavailable(_) => "unavailable".into(),
        };
        assert_eq!(
            (&*verdict, hub.calls_to("/comments")),
            (expected, before + 1),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn a_comment_whose_answer_is_lost_can_be_found() {
    let hub = Fixture::new();
    let github = hub.client();
    hub.fail_once(
        "POST",
        "/comments",
        Fault::After(Answer::error(504, "timeout")),
    );
    assert!(matches!(
        github.comment(&hub.pull, "hello").await,
        Err(ForgeError::Unavailable(_))
    ));
    assert_eq!(github.own_comments(&hub.pull).await.unwrap().len(), 1);
}

#[tokio::test]
async fn graphql_errors_are_not_taken_for_an_empty_answer() {
    let hub = Fixture::new();
    let github = hub.client();
    let teams = async |kind| {
        let body = json!({"data": null, "errors": [{"type": kind, "message": "no"}]});
        hub.fail_once("POST", "/graphql", Fault::Instead(Answer::new(200, body)));
        github.teams(&hub.repo, "author", &[]).await
    };
    assert!(matches!(
        teams("RATE_LIMITED").await,
        Err(ForgeError::RateLimited { .. })
    ));
    assert!(matches!(
        teams("INSUFFICIENT_SCOPES").await,
        Err(ForgeError::Refused(_))
    ));
    assert_eq!(
        teams("NOT_FOUND").await,
        Ok(Vec::new()),
        "a personal account has no teams"
    );
}

#[tokio::test]
async fn an_untrusted_certificate_is_named_and_gets_no_token() {
    let hub = Fixture::new();
    let github = GitHub::with_client(
        &hub.settings(),
        ClientBuilder::new().no_proxy().tls_certs_only([]),
    )
    .unwrap();
    assert!(
        github
            .check()
            .await
            .unwrap_err()
            .to_string()
            .contains("certificate")
    );
    assert!(hub.state().calls.is_empty());
}
