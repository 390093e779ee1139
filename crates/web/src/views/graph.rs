//! Draws which projects of a pull request depend on which, from left to right.

use std::collections::{BTreeMap, BTreeSet};

use askama::{Template, filters::HtmlSafe};
use landfall_model::{Slot, waves};

use super::{parts::Status, pull::Member};

const WIDTH: i64 = 200;
const HEIGHT: i64 = 52;
const COLUMN: i64 = WIDTH + 64;
const ROW: i64 = HEIGHT + 14;
const LONGEST_LABEL: usize = 22;

#[derive(Template)]
#[template(path = "parts/graph.html")]
pub struct Graph {
    width: i64,
    height: i64,
    nodes: Vec<Node>,
    /// SVG paths.
    edges: Vec<String>,
}

impl HtmlSafe for Graph {}

struct Node {
    x: i64,
    y: i64,
    label: String,
    href: String,
    status: Status,
}

/// Keeps the end, which is what tells directories apart.
fn shortened(label: String) -> String {
    match label
        .char_indices()
        .nth_back(LONGEST_LABEL - 1)
        .filter(|&(at, _)| at > 0)
    {
        Some((at, _)) => format!("…{}", &label[at..]),
        None => label,
    }
}

impl Graph {
    /// Only projects with a dependency or a dependant are drawn.
    pub fn of(projects: &[Member]) -> Option<Self> {
        let pairs = projects
            .iter()
            .enumerate()
            .flat_map(|(to, it)| it.upstream.iter().map(move |&from| (from, to)));
        let linked: BTreeSet<_> = pairs.clone().flat_map(|(from, to)| [from, to]).collect();
        let slots: Vec<_> = projects
            .iter()
            .map(|it| Slot {
                group: 0,
                after: it.upstream.clone(),
            })
            .collect();
        let columns = waves(&slots, true);
        let mut rows = BTreeMap::<i64, i64>::new();
        let place = |index: usize| {
            let Member {
                project, status, ..
            } = &projects[index];
            let row = rows.entry(columns[index]).or_default();
            let x = columns[index] * COLUMN + 1;
            let y = std::mem::replace(row, *row + 1) * ROW + 1;
            (
                index,
                Node {
                    x,
                    y,
                    label: shortened(project.label()),
                    href: project.href(),
                    status: *status,
                },
            )
        };
        let nodes: BTreeMap<_, _> = linked.into_iter().map(place).collect();
        let edge = |(from, to)| {
            let (from, to): (&Node, &Node) = (&nodes[&from], &nodes[&to]);
            let x1 = from.x + WIDTH;
            let y1 = from.y + HEIGHT / 2;
            let x2 = to.x - 2;
            let y2 = to.y + HEIGHT / 2;
            format!(
                "M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}m-6 -4l6 4l-6 4",
                x1 + 36,
                x2 - 36
            )
        };
        Some(Self {
            width: nodes.values().map(|node| node.x).max()? + WIDTH + 1,
            height: nodes.values().map(|node| node.y).max()? + HEIGHT + 1,
            edges: pairs.map(edge).collect(),
            nodes: nodes.into_values().collect(),
        })
    }
}
