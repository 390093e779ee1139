//! Enough GraphQL for teams, reviews, rules, checks and hiding comments.
//!
//! Each root field yields a JSON tree, from which the query's selection is cut. A list in the tree serves as a
//! connection.

use serde_json::{Map, Value, json};

use super::{CheckRun, Demands, Repo, State};

/// Without a name, an inline fragment.
struct Field {
    alias: String,
    name: Option<String>,
    arguments: Value,
    selection: Vec<Field>,
}

impl State {
    pub(super) fn graphql(&mut self, request: &Value) -> Value {
        let query = request["query"].as_str().unwrap_or_default();
        let mut parser = Parser {
            rest: &query[query.find('{').unwrap_or_default()..],
            variables: &request["variables"],
        };
        let answer = parser
            .selection()
            .and_then(|selection| match &selection[..] {
                [field] if field.alias == "enqueuePullRequest" => {
                    let input = &field.arguments["input"];
                    self.enqueue(input["pullRequestId"].as_str()?, &input["expectedHeadOid"])
                }
                _ => Some(json!({"data": self.select(&json!({}), &selection)?})),
            });
        match answer {
            Some(answer) => answer,
            None => {
                self.unknown.push(format!("GraphQL {query}"));
                json!({"errors": [{"message": "the stand-in does not know this query"}]})
            }
        }
    }

    fn select(&mut self, node: &Value, selection: &[Field]) -> Option<Value> {
        if selection.is_empty() || node.is_null() {
            return Some(node.clone());
        }
        match node {
            Value::Array(items) => items
                .iter()
                .map(|item| self.select(item, selection))
                .collect(),
            _ => {
                let mut chosen = Map::new();
                for field in selection {
                    match &field.name {
                        Some(name) => {
                            let value = connection(
                                self.resolve(node, name, &field.arguments)?,
                                &field.arguments,
                            );
                            chosen.insert(
                                field.alias.clone(),
                                self.select(&value, &field.selection)?,
                            );
                        }
                        None if node["__typename"] == *field.alias => {
                            chosen.append(self.select(node, &field.selection)?.as_object_mut()?);
                        }
                        None => {}
                    }
                }
                Some(chosen.into())
            }
        }
    }

    fn resolve(&mut self, node: &Value, name: &str, arguments: &Value) -> Option<Value> {
        let team = |slug: &String| json!({"slug": slug, "name": slug});
        let repo = node["nameWithOwner"]
            .as_str()
            .and_then(|name| self.repos.get(name));
        Some(match name {
            "organization" => json!({}),
            "teams" => {
                let logins = arguments["userLogins"].as_array()?;
                let own = self.teams.iter().filter(|it| {
                    it.members
                        .iter()
                        .any(|member| logins.contains(&json!(member)))
                });
                own.map(|it| team(&it.slug)).collect()
            }
            "team" => {
                let children = self
                    .teams
                    .iter()
                    .filter(|it| it.parent.as_deref() == arguments["slug"].as_str());
                json!({"childTeams": children.map(|it| team(&it.slug)).collect::<Value>()})
            }
            "repository" => {
                let name = format!(
                    "{}/{}",
                    arguments["owner"].as_str()?,
                    arguments["name"].as_str()?
                );
                let repo = self.repos.get(&self.present_name(&name))?;
                json!({"nameWithOwner": repo.name, "databaseId": repo.id})
            }
            "pullRequest" => {
                self.pull_node(repo?, usize::try_from(arguments["number"].as_u64()?).ok()?)?
            }
            "object" => {
                let runs = (1..)
                    .zip(&repo?.check_runs)
                    .filter(|(_, run)| arguments["oid"] == *run.commit);
                json!({"__typename": "Commit", "checkSuites": runs.map(|(n, run)| self.suite(n, run)).collect::<Value>()})
            }
            "reviews" => {
                let wanted = |review: &&Value| {
                    arguments["states"]
                        .as_array()
                        .is_none_or(|it| it.contains(&review["state"]))
                };
                node[name]
                    .as_array()?
                    .iter()
                    .filter(wanted)
                    .cloned()
                    .collect()
            }
            "minimizeComment" => {
                self.comment(
                    arguments["input"]["subjectId"]
                        .as_str()?
                        .strip_prefix("IC_")?,
                )?
                .hidden = true;
                let minimized = json!({"isMinimized": true, "minimizedReason": "outdated", "viewerCanMinimize": true});
                json!({"clientMutationId": null, "minimizedComment": minimized})
            }
            "dismissPullRequestReview" => {
                let id = arguments["input"]["pullRequestReviewId"].as_str()?;
                let pulls = self.repos.values_mut().flat_map(|repo| &mut repo.pulls);
                pulls
                    .flat_map(|pull| &mut pull.reviews)
                    .find(|it| id == format!("PRR_{}", it.id))?
                    .state = "DISMISSED";
                json!({"pullRequestReview": {"id": id}})
            }
            _ => node.get(name)?.clone(),
        })
    }

    fn pull_node(&self, repo: &Repo, number: usize) -> Option<Value> {
        let pull = repo.pulls.get(number.checked_sub(1)?)?;
        let reviews = pull.reviews.iter().map(|it| {
            json!({"id": format!("PRR_{}", it.id), "state": it.state, "submittedAt": it.at, "author": {"login": it.author}})
        });
        let statuses = repo.latest_statuses(&pull.head).into_values().map(|it| {
            json!({"__typename": "StatusContext", "context": it.context, "state": it.state.to_uppercase(), "isRequired": false})
        });
        let runs = (1..).zip(&repo.check_runs).filter(|(_, run)| run.commit == pull.head).map(|(n, run)| {
            let suite = self.suite(n, run);
            json!({"__typename": "CheckRun", "name": run.name, "conclusion": suite["conclusion"], "checkSuite": suite, "isRequired": false})
        });
        Some(json!({
            // As on GitHub, a ruleset's approvals need not show here.
            "reviewDecision": repo.protection.as_ref().and_then(|demands| pull.review_decision(demands)),
            "reviews": reviews.collect::<Value>(),
            "latestOpinionatedReviews": pull.verdicts().into_iter().map(|state| json!({"state": state})).collect::<Value>(),
            "baseRef": {
                "branchProtectionRule": repo.protection.as_ref().map(required_checks),
                "rules": repo.ruleset.iter().flat_map(|demands| rules(repo, demands)).collect::<Value>(),
            },
            "commits": [{"commit": {"statusCheckRollup": {"contexts": statuses.chain(runs).collect::<Value>()}}}],
        }))
    }

    fn suite(&self, number: u32, run: &CheckRun) -> Value {
        let workflow_run = run.workflow.as_ref().map(|(repo, path)| {
            let url = format!("{}/{repo}/blob/{}/{path}", self.site, run.commit);
            json!({"runNumber": number, "file": {"path": path, "repositoryName": repo, "repositoryFileUrl": url}})
        });
        json!({"conclusion": run.conclusion.map(str::to_uppercase), "workflowRun": workflow_run})
    }
}

fn required_checks(demands: &Demands) -> Value {
    let checks: Value = demands
        .checks
        .iter()
        .map(|context| json!({"context": context}))
        .collect();
    json!({"__typename": "RequiredStatusChecksParameters", "requiredStatusChecks": checks})
}

fn rules(repo: &Repo, demands: &Demands) -> [Value; 3] {
    let files = demands
        .workflows
        .iter()
        .map(|path| json!({"path": path, "repositoryId": repo.id, "sha": null}));
    [
        ("REQUIRED_STATUS_CHECKS", required_checks(demands)),
        ("WORKFLOWS", json!({"__typename": "WorkflowsParameters", "workflows": files.collect::<Value>()})),
        ("PULL_REQUEST", json!({"__typename": "PullRequestParameters", "requiredApprovingReviewCount": demands.approvals})),
    ]
    .map(|(kind, parameters)| json!({"type": kind, "parameters": parameters, "repositoryRuleset": {"enforcement": "ACTIVE"}}))
}

/// Makes a page of a list that was asked for with `first` or `last`. A cursor is an index.
fn connection(value: Value, arguments: &Value) -> Value {
    let (Some(items), Some(size)) = (
        value.as_array(),
        arguments["first"].as_u64().or(arguments["last"].as_u64()),
    ) else {
        return value;
    };
    let start = arguments["after"]
        .as_str()
        .and_then(|cursor| cursor.parse().ok())
        .unwrap_or(0);
    let nodes: Vec<_> = items.iter().skip(start).take(size as usize).collect();
    let end = start + nodes.len();
    json!({
        "edges": nodes.iter().map(|node| json!({"node": node})).collect::<Value>(),
        "nodes": nodes,
        "pageInfo": {"hasNextPage": end < items.len(), "endCursor": end.to_string()},
    })
}

struct Parser<'a> {
    rest: &'a str,
    variables: &'a Value,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self
            .rest
            .trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        self.rest
            .strip_prefix(token)
            .inspect(|rest| self.rest = rest)
            .is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        self.eat("");
        let (word, rest) = self
            .rest
            .split_at(self.rest.find(|c: char| !c.is_alphanumeric() && c != '_')?);
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn until<T>(&mut self, close: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn selection(&mut self) -> Option<Vec<Field>> {
        if self.eat("{") {
            self.until("}", Self::field)
        } else {
            Some(Vec::new())
        }
    }

    fn field(&mut self) -> Option<Field> {
        let is_fragment = self.eat("...") && self.eat("on");
        let alias = self.word()?;
        let name = if self.eat(":") { self.word()? } else { alias };
        let arguments = if self.eat("(") {
            self.pairs(")")?
        } else {
            Value::Null
        };
        let name = (!is_fragment).then(|| name.to_owned());
        Some(Field {
            alias: alias.to_owned(),
            name,
            arguments,
            selection: self.selection()?,
        })
    }

    fn pairs(&mut self, close: &str) -> Option<Value> {
        let pairs = self.until(close, |parser| {
            Some((parser.word()?, parser.eat(":").then(|| parser.value())??))
        })?;
        Some(pairs.into_iter().collect())
    }

    /// Strings arrive as variables, so there are no string literals.
    fn value(&mut self) -> Option<Value> {
        if self.eat("$") {
            Some(self.variables[self.word()?].clone())
        } else if self.eat("[") {
            self.until("]", Self::value).map(Value::from)
        } else if self.eat("{") {
            self.pairs("}")
        } else {
            self.word()
                .map(|word| word.parse::<u64>().map_or(word.into(), Value::from))
        }
    }
}
