use std::collections::BTreeSet;

use landfall_core::{CommentId, PullChange, PullRequest, Secret, User};
use landfall_testbed::{
    REPO,
    hub::{Hook, WEBHOOK_SECRET},
};
use reqwest::header::HeaderMap;
use ring::hmac;
use serde_json::{Value, json};

use super::{Fixture, published};
use crate::{BadWebhook, Delivery, Event, Webhook, incoming::Incoming};

fn receive_at(host: &str, hook: &Hook) -> Option<Result<Webhook, BadWebhook>> {
    let headers: HeaderMap = hook
        .headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    Incoming {
        host,
        headers: &headers,
        body: &hook.body,
    }
    .receive(Some(&Secret::new(*WEBHOOK_SECRET)))
}

fn receive(hook: &Hook) -> Result<Webhook, BadWebhook> {
    receive_at("localhost", hook).unwrap()
}

fn delivery(hook: &Hook) -> Option<Delivery> {
    match receive(hook).unwrap() {
        Webhook::Delivery(delivery) => Some(delivery),
        Webhook::Ignored(_) => None,
    }
}

fn with_header(hook: &Hook, name: &'static str, value: Option<&str>) -> Hook {
    let mut hook = hook.clone();
    hook.headers.retain(|(own, _)| *own != name);
    hook.headers
        .extend(value.map(|value| (name, value.to_owned())));
    hook
}

fn opened(hub: &Fixture) -> Hook {
    hub.state().pull_hook(REPO, 1, json!({"action": "opened"}))
}

#[test]
fn pull_request_actions_become_changes() {
    let hub = Fixture::new();
    for (payload, expected) in [
        (json!({"action": "opened"}), Some(PullChange::Opened)),
        (json!({"action": "reopened"}), Some(PullChange::Reopened)),
        (
            json!({"action": "ready_for_review"}),
            Some(PullChange::ReadyForReview),
        ),
        (json!({"action": "synchronize"}), Some(PullChange::Pushed)),
        (
            json!({"action": "edited", "changes": {"base": {}}}),
            Some(PullChange::BaseChanged),
        ),
        (json!({"action": "closed"}), Some(PullChange::Closed)),
        (json!({"action": "edited", "changes": {"title": {}}}), None),
        (json!({"action": "not_invented_yet"}), None),
    ] {
        let change = delivery(&hub.state().pull_hook(REPO, 1, payload)).map(|delivery| {
            match delivery.event {
                Event::Pull { change, pull, .. }
                    if pull.id == hub.pull && pull.head == hub.head =>
                {
                    change
                }
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(change, expected);
    }
}

#[test]
fn a_comment_has_one_id_however_often_it_is_reported() {
    let hub = Fixture::new();
    let comment = hub
        .state()
        .add_comment(REPO, 1, "renovate[bot]", "atlantis plan");
    let [first, second] =
        [(); 2].map(|()| delivery(&hub.state().comment_hook(REPO, 1, &comment)).unwrap());
    assert_eq!(first, second);
    let pull = hub.pull.clone();
    let author = User {
        login: comment.author,
        is_bot: true,
    };
    assert_eq!(
        first.event,
        Event::Comment {
            pull,
            id: CommentId(comment.id),
            author,
            body: comment.body
        }
    );
    assert_ne!(
        delivery(&opened(&hub)).unwrap().id,
        delivery(&opened(&hub)).unwrap().id
    );
}

#[test]
fn a_merge_group_names_its_pull_request() {
    let hub = Fixture::new();
    let branch = format!(
        "refs/heads/gh-readonly-queue/release/pr-7/pr-1-{}",
        hub.head
    );
    let group = json!({"head_ref": branch, "head_sha": hub.head, "base_sha": hub.head});
    let hook = hub.state().hook(
        "merge_group",
        REPO,
        "author",
        json!({"action": "checks_requested", "merge_group": group}),
    );
    let event = delivery(&hook).unwrap().event;
    assert!(matches!(event, Event::MergeGroup { pull, .. } if pull == hub.pull));
}

#[test]
fn forms_and_sha1_signatures_are_read() {
    let hook = opened(&Fixture::new());
    let event = delivery(&hook).unwrap().event;
    let form = format!(
        "payload={}",
        url::form_urlencoded::byte_serialize(&hook.body).collect::<String>()
    );
    let kind = Some("application/x-www-form-urlencoded; charset=utf-8");
    assert_eq!(
        delivery(&with_header(
            &Hook::signed("pull_request", form.into()),
            "content-type",
            kind
        ))
        .unwrap()
        .event,
        event
    );

    let tag = hmac::sign(
        &hmac::Key::new(
            hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            WEBHOOK_SECRET.as_bytes(),
        ),
        &hook.body,
    );
    let unsigned = with_header(&hook, "x-hub-signature-256", None);
    let old = with_header(
        &unsigned,
        "x-hub-signature",
        Some(&format!("sha1={}", hex::encode(tag))),
    );
    assert_eq!(delivery(&old).unwrap().event, event);
}

#[test]
fn what_cannot_be_trusted_or_read_is_refused() {
    let hook = opened(&Fixture::new());
    let signed = |value| receive(&with_header(&hook, "x-hub-signature-256", value));
    assert!(matches!(signed(None), Err(BadWebhook::Unsigned)));
    for signature in ["sha256=", "sha256=zz", "md5=00", ""] {
        assert!(matches!(
            signed(Some(signature)),
            Err(BadWebhook::WrongSignature)
        ));
    }
    let altered = Hook {
        body: [&hook.body[..], b" "].concat(),
        ..hook.clone()
    };
    assert!(matches!(receive(&altered), Err(BadWebhook::WrongSignature)));
    assert!(matches!(
        receive(&with_header(&hook, "content-type", Some("text/xml"))),
        Err(BadWebhook::ContentType(_))
    ));
    assert!(matches!(
        receive_at("github.com", &hook),
        Some(Err(BadWebhook::OtherHost { .. }))
    ));
    for body in ["{}".to_owned(), "[".repeat(100_000)] {
        assert!(matches!(
            receive(&Hook::signed("pull_request", body.into())),
            Err(BadWebhook::Malformed(_))
        ));
    }
    assert!(receive_at("localhost", &with_header(&hook, "x-github-event", None)).is_none());
    assert!(
        receive_at(
            "localhost",
            &with_header(&hook, "x-gitea-event", Some("pull_request"))
        )
        .is_none()
    );
}

#[test]
fn a_damaged_payload_gives_an_error_or_a_storable_pull_request() {
    let sound = opened(&Fixture::new()).body;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut body = sound.clone();
        body[random.usize(..sound.len())] = random.u8(..);
        if let Ok(Webhook::Delivery(Delivery {
            event: Event::Pull { pull, .. },
            ..
        })) = receive(&Hook::signed("pull_request", body))
        {
            assert_eq!(
                serde_json::from_value::<PullRequest>(json!(pull)).unwrap(),
                pull
            );
        }
    }
}

#[test]
fn every_payload_that_github_publishes_is_understood() {
    let mut delivered = BTreeSet::new();
    for kind in published("webhooks-examples/api.github.com/index.json")
        .as_array()
        .unwrap()
    {
        let name = kind["name"].as_str().unwrap();
        for example in kind["examples"].as_array().unwrap() {
            let url = example
                .pointer("/repository/clone_url")
                .and_then(Value::as_str)
                .unwrap_or_default();
            let host = url.split('/').nth(2).unwrap_or_default();
            match receive_at(host, &Hook::signed(name, example.to_string().into())).unwrap() {
                Ok(Webhook::Delivery(_)) => {
                    delivered.insert(format!(
                        "{name}.{}",
                        example["action"].as_str().unwrap_or_default()
                    ));
                }
                Ok(Webhook::Ignored(_)) => {}
                Err(error) => panic!("{name} {}: {error}", example["action"]),
            }
        }
    }
    let expected = [
        "closed",
        "opened",
        "ready_for_review",
        "reopened",
        "synchronize",
    ]
    .map(|it| format!("pull_request.{it}"));
    assert!(delivered.contains("push."), "{delivered:?}");
    assert!(
        expected.iter().all(|action| delivered.contains(action)),
        "{delivered:?}"
    );
}
