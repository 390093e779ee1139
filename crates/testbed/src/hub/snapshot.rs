//! The repositories as JSON, so that a conversation can go on in a later test run.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Comment, PullState, Repo, Review, State, Status};

impl State {
    /// Holds commits, pull requests, comments, reviews and the latest statuses, and no settings.
    pub fn snapshot(&self) -> Result<Value> {
        let repos: Vec<_> = self.repos.values().map(repo_json).collect::<Result<_>>()?;
        Ok(json!({"last_id": self.last_id, "repos": repos}))
    }

    pub fn restore(&mut self, snapshot: &Value) -> Result<()> {
        for saved in list(&snapshot["repos"]) {
            let name = text(&saved["name"])?;
            if !self.repos.contains_key(&name) {
                self.create_repo(&name)?;
            }
            let repo = self.repo(&name);
            repo.id = number(&saved["id"])?;
            repo.git.import(text(&saved["git"])?.as_bytes())?;
            repo.branches = serde_json::from_value(saved["branches"].clone())?;
            repo.statuses = list(&saved["statuses"])
                .map(status)
                .collect::<Result<_>>()?;
            for saved in list(&saved["pulls"]) {
                repo.pulls.push(pull(saved)?);
                repo.compare(repo.pulls.len())?;
            }
        }
        self.last_id = number(&snapshot["last_id"])?;
        Ok(())
    }
}

fn repo_json(repo: &Repo) -> Result<Value> {
    let is_latest = |it: &&Status| repo.latest_statuses(&it.commit)[&*it.context].id == it.id;
    let statuses = repo.statuses.iter().filter(is_latest).map(|it| {
        json!({
            "id": it.id, "commit": it.commit, "context": it.context,
            "state": it.state, "description": it.description, "url": it.url,
        })
    });
    Ok(json!({
        "id": repo.id,
        "name": repo.name,
        "git": repo.git.run(&["fast-export", "--all"])?,
        "branches": repo.branches,
        "statuses": statuses.collect::<Value>(),
        "pulls": repo.pulls.iter().map(pull_json).collect::<Value>(),
    }))
}

fn pull_json(pull: &PullState) -> Value {
    let reviews = pull.reviews.iter().map(
        |it| json!({"id": it.id, "author": it.author, "state": it.state, "commit": it.commit, "at": it.at}),
    );
    let comments = pull
        .comments
        .iter()
        .map(|it| json!({"id": it.id, "author": it.author, "body": it.body, "at": it.created_at}));
    json!({
        "number": pull.number, "author": pull.author, "branch": pull.branch, "base": pull.base,
        "head": pull.head, "heads": pull.heads, "draft": pull.draft, "closed": pull.closed,
        "merge_commit": pull.merge_commit, "merged_by": pull.merged_by,
        "reviews": reviews.collect::<Value>(),
        "comments": comments.collect::<Value>(),
    })
}

fn pull(saved: &Value) -> Result<PullState> {
    Ok(PullState {
        number: number(&saved["number"])?.try_into()?,
        author: text(&saved["author"])?,
        branch: text(&saved["branch"])?,
        base: text(&saved["base"])?,
        head: text(&saved["head"])?,
        heads: serde_json::from_value(saved["heads"].clone())?,
        draft: saved["draft"] == true,
        closed: saved["closed"] == true,
        merge_commit: text(&saved["merge_commit"]).ok(),
        merged_by: text(&saved["merged_by"]).ok(),
        reviews: list(&saved["reviews"]).map(review).collect::<Result<_>>()?,
        comments: list(&saved["comments"])
            .map(comment)
            .collect::<Result<_>>()?,
        ..PullState::default()
    })
}

fn review(saved: &Value) -> Result<Review> {
    Ok(Review {
        id: number(&saved["id"])?,
        author: text(&saved["author"])?,
        state: text(&saved["state"])?.leak(),
        commit: text(&saved["commit"])?,
        at: text(&saved["at"])?.parse()?,
    })
}

fn comment(saved: &Value) -> Result<Comment> {
    Ok(Comment {
        id: number(&saved["id"])?,
        author: text(&saved["author"])?,
        body: text(&saved["body"])?,
        created_at: text(&saved["at"])?.parse()?,
        hidden: false,
        reactions: Vec::new(),
    })
}

fn status(saved: &Value) -> Result<Status> {
    Ok(Status {
        id: number(&saved["id"])?,
        commit: text(&saved["commit"])?,
        context: text(&saved["context"])?,
        state: text(&saved["state"])?,
        description: saved["description"].clone(),
        url: saved["url"].clone(),
    })
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<String> {
    let text = value.as_str().context("the snapshot lacks a text")?;
    Ok(text.to_owned())
}

fn number(value: &Value) -> Result<i64> {
    value.as_i64().context("the snapshot lacks a number")
}
