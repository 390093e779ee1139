//! Draws which projects of a pull request depend on which, from left to right.

use std::collections::{BTreeMap, BTreeSet};

use askama::{Template, filters::HtmlSafe};
use rust_sugiyama::configure::{Config, RankingType};

use super::{parts::Status, pull::Member};

const HEIGHT: i64 = 52;
const ROW: i64 = HEIGHT + 14;
const GAP: i64 = 64;
const CHARACTER: i64 = 8;
/// A longer label loses the directories that do not tell it from the others.
const LONG_LABEL: usize = 28;
/// A larger graph is folded, and less time is spent on its crossings.
const FEW: usize = 12;
const MOST_EDGES: usize = 2000;

#[derive(Template)]
#[template(path = "parts/graph.html")]
pub struct Graph {
    /// In projects, some of which may share a node.
    size: usize,
    width: i64,
    height: i64,
    node_width: i64,
    nodes: Vec<Node>,
    /// SVG paths.
    edges: Vec<String>,
}

impl HtmlSafe for Graph {}

struct Node {
    x: i64,
    y: i64,
    label: String,
    name: String,
    href: String,
    status: Status,
}

/// Leaves out whole parts of the long names, from the left, wherever all names stay different.
fn labels(names: &[String]) -> Vec<String> {
    let mut all: Vec<Vec<&str>> = names.iter().map(|it| it.split('/').collect()).collect();
    let label = |parts: &Vec<&str>| {
        let mut parts = parts.clone();
        parts.dedup_by(|a, b| *a == "…" && *b == "…");
        parts.join("/")
    };
    let distinct = |all: &[Vec<&str>]| all.iter().map(label).collect::<BTreeSet<_>>().len();
    let needed = distinct(&all);
    for depth in 0..all.iter().map(Vec::len).max().unwrap_or(0) {
        let elided = |longer_than: usize| {
            let mut shorter = all.clone();
            for parts in shorter
                .iter_mut()
                .filter(|it| depth + 1 < it.len() && label(it).chars().count() > longer_than)
            {
                parts[depth] = "…";
            }
            shorter
        };
        // A part that tells names apart stays, even where only one of them is long.
        let shorter = elided(LONG_LABEL);
        if distinct(&elided(0)) == needed && distinct(&shorter) == needed {
            all = shorter;
        }
    }
    all.iter().map(label).collect()
}

/// Where projects of a large graph have the same dependencies and status, and no dependant, the first stands for all. Returns for how
/// many more each does.
fn fold_leaves(
    pairs: &mut Vec<(usize, usize)>,
    status: impl Fn(usize) -> Status,
) -> BTreeMap<usize, usize> {
    let with_dependants: BTreeSet<_> = pairs.iter().map(|&(from, _)| from).collect();
    let mut upstream = BTreeMap::<_, BTreeSet<_>>::new();
    for &(from, to) in pairs.iter().filter(|(_, to)| !with_dependants.contains(to)) {
        upstream.entry(to).or_default().insert(from);
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (leaf, upstream) in upstream {
        alike
            .entry((status(leaf), upstream))
            .or_default()
            .push(leaf);
    }
    alike.retain(|_, leaves| leaves.len() > 1 && pairs.len() > 2 * FEW);
    let hidden: BTreeSet<_> = alike.values().flat_map(|it| &it[1..]).collect();
    pairs.retain(|(_, to)| !hidden.contains(to));
    alike.values().map(|it| (it[0], it.len() - 1)).collect()
}

/// Each project's column, and how far down it is.
fn lay_out(linked: &BTreeSet<usize>, pairs: &[(usize, usize)]) -> BTreeMap<usize, (i64, i64)> {
    let is_small = linked.len() <= FEW;
    let config = Config {
        vertex_spacing: 0.0,
        ranking_type: RankingType::Up,
        dummy_vertices: is_small,
        dummy_size: ROW as f64,
        transpose: is_small,
        ..Config::default()
    };
    // The library numbers the vertices anew, from 0 and without gaps.
    let places = Vec::from_iter(linked.iter().copied());
    let vertex = |place| places.partition_point(|&it| it < place) as u32;
    let vertices: Vec<_> = (places.iter())
        .map(|&it| (vertex(it), (ROW as f64, 1.0)))
        .collect();
    let edges: Vec<_> = pairs
        .iter()
        .map(|&(from, to)| (vertex(from), vertex(to)))
        .collect();
    let mut parts = rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config);
    parts.sort_by_key(|(part, ..)| part.iter().map(|(place, _)| *place).min());
    let mut spots = BTreeMap::new();
    let mut top = 0;
    for (part, ..) in parts {
        let part: Vec<_> = part
            .into_iter()
            .map(|(vertex, (down, rank))| (places[vertex], rank.abs().round() as i64, down as i64))
            .collect();
        let highest = part.iter().map(|(.., down)| *down).min().unwrap_or(0);
        spots.extend(
            part.into_iter()
                .map(|(place, column, down)| (place, (column, top + down - highest))),
        );
        top = spots
            .values()
            .map(|(_, down)| down + ROW)
            .max()
            .unwrap_or(0);
    }
    spots
}

impl Graph {
    /// Only projects with a dependency or a dependant are drawn.
    pub async fn of(projects: &[Member]) -> Option<Self> {
        let pairs = projects.iter().enumerate();
        let mut pairs: Vec<_> = pairs
            .flat_map(|(to, it)| it.upstream.iter().map(move |&from| (from, to)))
            .collect();
        let size = BTreeSet::from_iter(pairs.iter().flat_map(|&(from, to)| [from, to])).len();
        let folded = fold_leaves(&mut pairs, |place| projects[place].status);
        if pairs.is_empty() || pairs.len() > MOST_EDGES {
            return None;
        }
        let linked: BTreeSet<_> = pairs.iter().flat_map(|&(from, to)| [from, to]).collect();
        let arrows = pairs.clone();
        let spots = tokio::task::spawn_blocking(move || lay_out(&linked, &arrows))
            .await
            .ok()?;
        let names: Vec<_> = spots
            .keys()
            .map(|&it| projects[it].project.label())
            .collect();
        let mut labels = labels(&names);
        for (place, label) in spots.keys().zip(&mut labels) {
            if let Some(more) = folded.get(place) {
                *label += &format!(" and {more} more");
            }
        }
        let longest = labels.iter().map(|it| it.chars().count()).max()?.max(16);
        let node_width = longest as i64 * CHARACTER + 28;
        let node = |((&place, &(column, down)), (label, name)): ((&usize, _), _)| {
            let Member {
                project, status, ..
            } = &projects[place];
            let x = column * (node_width + GAP) + 1;
            (
                place,
                Node {
                    x,
                    y: down + 1,
                    label,
                    name,
                    href: project.href(),
                    status: *status,
                },
            )
        };
        let nodes: BTreeMap<_, _> = spots
            .iter()
            .zip(labels.into_iter().zip(names))
            .map(node)
            .collect();
        let edge = |(from, to)| {
            let (from, to): (&Node, &Node) = (&nodes[&from], &nodes[&to]);
            let (x1, y1) = (from.x + node_width, from.y + HEIGHT / 2);
            let (x2, y2) = (to.x - 2, to.y + HEIGHT / 2);
            format!(
                "M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}m-6 -4l6 4l-6 4",
                x1 + 36,
                x2 - 36
            )
        };
        Some(Self {
            size,
            width: nodes.values().map(|node| node.x).max()? + node_width + 1,
            height: nodes.values().map(|node| node.y).max()? + HEIGHT + 1,
            node_width,
            edges: pairs.into_iter().map(edge).collect(),
            nodes: nodes.into_values().collect(),
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_small(&self) -> bool {
        self.size() <= FEW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_keeps_what_tells_it_from_the_others() {
        let names = ["dev", "staging", "prod"]
            .map(|it| format!("infrastructure/live/{it}/eu-west-1/api-gateway"));
        assert_eq!(
            labels(&names),
            [
                "…/dev/eu-west-1/api-gateway",
                "…/staging/…/api-gateway",
                "…/prod/eu-west-1/api-gateway"
            ]
        );
    }

    #[test]
    fn many_equal_leaves_share_a_node_and_an_odd_one_keeps_its_own() {
        let mut pairs: Vec<_> = (1..400).map(|it| (0, it)).chain([(7, 400)]).collect();
        let status = |place| {
            if place == 9 {
                Status::Failed
            } else {
                Status::Planned
            }
        };
        assert_eq!(fold_leaves(&mut pairs, status), [(1, 396)].into());
        assert_eq!(pairs, [(0, 1), (0, 7), (0, 9), (7, 400)]);
    }

    #[test]
    fn arrows_point_right_and_no_two_projects_overlap() {
        for count in [5, 400] {
            // Two trees, with some arrows that pass a column.
            let mut pairs: Vec<_> = (2..count).map(|it| (it / 8 * 2 + it % 2, it)).collect();
            pairs.extend((40..count).step_by(7).map(|it| (it % 2, it)));
            // Between them are projects that have no arrow.
            let pairs = Vec::from_iter(pairs.iter().map(|(from, to)| (2 * from + 1, 2 * to + 1)));
            let spots = lay_out(&(0..count).map(|it| 2 * it + 1).collect(), &pairs);
            assert!(pairs.iter().all(|(from, to)| spots[from].0 < spots[to].0));
            let mut all: Vec<_> = spots.into_values().collect();
            all.sort_unstable();
            assert_eq!(all.len(), count);
            assert!(
                all.windows(2)
                    .all(|it| it[0].0 != it[1].0 || it[1].1 - it[0].1 >= HEIGHT),
                "{all:?}"
            );
        }
    }
}
